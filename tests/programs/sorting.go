// Most of the time is in one call of sort.Strings.
package main

import (
	"fmt"
	"math/rand"
	"sort"
	"strconv"
)

func main() {
	names := make([]string, 0, 1000000)
	for len(names) < cap(names) {
		names = append(names, strconv.Itoa(rand.Int()))
	}
	sort.Strings(names) // slow
	fmt.Println(len(names), "names")
}
