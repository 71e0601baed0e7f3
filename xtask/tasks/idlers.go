// This program sleeps for 5 s among 10,000 idle goroutines.
package main

import "time"

func idle(never chan struct{}) {
	<-never
}

func main() {
	never := make(chan struct{})
	for i := 0; i < 10000; i++ {
		go idle(never)
	}
	for i := 0; i < 100; i++ {
		time.Sleep(50 * time.Millisecond) // waiting line
	}
}
