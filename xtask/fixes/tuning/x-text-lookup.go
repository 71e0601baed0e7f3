// Prints a localised greeting for each name on standard input.
package main

import (
	"bufio"
	"os"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

func main() {
	printer := message.NewPrinter(language.English)
	output := bufio.NewWriter(os.Stdout)
	defer output.Flush()
	for names := bufio.NewScanner(os.Stdin); names.Scan(); {
		printer.Fprintf(output, "Hello, %s!\n", names.Text())
	}
}
