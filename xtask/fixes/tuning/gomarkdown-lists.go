// Converts the Markdown on standard input to HTML.
package main

import (
	"io"
	"log"
	"os"

	"github.com/gomarkdown/markdown"
)

func main() {
	text, err := io.ReadAll(os.Stdin)
	if err != nil {
		log.Fatal(err)
	}
	os.Stdout.Write(markdown.ToHTML(text, nil, nil))
}
