// Decodes the TOML on standard input.
package main

import (
	"fmt"
	"log"
	"os"

	"github.com/BurntSushi/toml"
)

func main() {
	var document map[string]interface{}
	if _, err := toml.NewDecoder(os.Stdin).Decode(&document); err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(document))
}
