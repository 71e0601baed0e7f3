// Parses the HTML on standard input.
package main

import (
	"log"
	"os"

	"golang.org/x/net/html"
)

func main() {
	if _, err := html.Parse(os.Stdin); err != nil {
		log.Fatal(err)
	}
}
