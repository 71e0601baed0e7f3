// Two goroutines pass a message back and forth as often as the argument says. The program writes
// the seconds that this took to seconds.txt.
package main

import (
	"fmt"
	"log"
	"os"
	"strconv"
	"time"
)

func answer(pings <-chan int, pongs chan<- int) {
	for number := range pings {
		pongs <- number
	}
}

func main() {
	count, err := strconv.Atoi(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	pings := make(chan int)
	pongs := make(chan int)
	start := time.Now()
	go answer(pings, pongs)
	for number := 0; number < count; number++ {
		pings <- number
		<-pongs
	}
	seconds := fmt.Sprint(time.Since(start).Seconds())
	if err := os.WriteFile("seconds.txt", []byte(seconds), 0o644); err != nil {
		log.Fatal(err)
	}
}
