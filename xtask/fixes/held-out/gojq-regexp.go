// Counts the strings on standard input that look like mail addresses.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"

	"github.com/itchyny/gojq"
)

func main() {
	query, err := gojq.Parse(`map(select(test("^[a-z0-9]+@[a-z0-9]+[.](example|test)$"))) | length`)
	if err != nil {
		log.Fatal(err)
	}
	var input any
	if err := json.NewDecoder(os.Stdin).Decode(&input); err != nil {
		log.Fatal(err)
	}
	count, _ := query.Run(input).Next()
	fmt.Println(count)
}
