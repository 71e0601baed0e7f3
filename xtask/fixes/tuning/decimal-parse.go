// Sums the decimal numbers on standard input.
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"

	"github.com/shopspring/decimal"
)

func main() {
	sum := decimal.Zero
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		price, err := decimal.NewFromString(lines.Text())
		if err != nil {
			log.Fatal(err)
		}
		sum = sum.Add(price)
	}
	fmt.Println(sum)
}
