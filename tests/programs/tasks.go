// Goroutines that wait in many ways. The first argument chooses which.
package main

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"time"
)

var sink uint64

// compute keeps a CPU busy for about the given time.
//
//go:noinline
func compute(length time.Duration) {
	state := uint64(1)
	for start := time.Now(); time.Since(start) < length; {
		for i := uint64(0); i < 20000; i++ {
			state = state*6364136223846793005 ^ i // computing line
		}
	}
	sink = state
}

// bystander works in the background, and nothing waits for it.
func bystander() {
	for {
		compute(time.Millisecond)
		time.Sleep(3 * time.Millisecond) // bystander's sleep
	}
}

func sleep() {
	for round := 0; round < 10; round++ {
		time.Sleep(60 * time.Millisecond) // sleeping line
	}
}

func channel() {
	results := make(chan int)
	go func() {
		for round := 0; round < 10; round++ {
			time.Sleep(60 * time.Millisecond) // producer's line
			results <- round                  // sending line
		}
	}()
	for round := 0; round < 10; round++ {
		<-results // receiving line
	}
}

func mutex() {
	var lock sync.Mutex
	for round := 0; round < 10; round++ {
		lock.Lock()
		go func() {
			time.Sleep(60 * time.Millisecond) // holding line
			lock.Unlock()                     // unlocking line
		}()
		lock.Lock() // contending line
		lock.Unlock()
	}
}

func join() {
	var group sync.WaitGroup
	group.Add(2)
	go func() {
		time.Sleep(600 * time.Millisecond) // longer job
		group.Done()                       // last job's end
	}()
	go func() {
		time.Sleep(400 * time.Millisecond) // shorter job
		group.Done()
	}()
	group.Wait() // joining line
}

func network() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	go func() {
		connection, err := listener.Accept()
		check(err)
		for round := 0; round < 10; round++ {
			time.Sleep(60 * time.Millisecond) // server's line
			_, err = connection.Write([]byte{1})
			check(err)
		}
	}()
	connection, err := net.Dial("tcp", listener.Addr().String())
	check(err)
	_, err = io.ReadFull(connection, make([]byte, 10)) // reading line
	check(err)
}

func child() {
	_, err := exec.Command("sleep", "0.6").Output() // child's line
	check(err)
}

// crowd starts far more goroutines than there are workers.
func crowd() {
	runtime.GOMAXPROCS(1)
	var group sync.WaitGroup
	for job := 0; job < 150; job++ {
		group.Add(1)
		go func() {
			compute(4 * time.Millisecond) // crowded line
			group.Done()
		}()
	}
	group.Wait()
}

func idlers() {
	never := make(chan int)
	for task := 0; task < 10000; task++ {
		go func() { <-never }()
	}
}

func pingPong(rounds int) {
	ping := make(chan int)
	pong := make(chan int)
	go func() {
		for value := range ping {
			pong <- value
		}
	}()
	for round := 0; round < rounds; round++ {
		ping <- round
		<-pong
	}
}

// serve answers requests until its standard input ends. One request in twenty is slow.
func serve() {
	requests := make(chan int)
	var lock sync.Mutex
	for worker := 0; worker < 4; worker++ {
		go func() {
			for request := range requests {
				lock.Lock()
				sink++
				lock.Unlock()
				if request%20 == 0 {
					time.Sleep(50 * time.Millisecond) // slow request
				}
			}
		}()
	}
	go func() {
		ticks := time.Tick(2 * time.Millisecond)
		for request := 0; ; request++ {
			<-ticks
			requests <- request
		}
	}()
	fmt.Println("ready")
	_, err := io.Copy(io.Discard, os.Stdin)
	check(err)
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func main() {
	for _, mode := range os.Args[1:] {
		map[string]func(){
			"bystander": func() { go bystander() },
			"sleep":     sleep,
			"channel":   channel,
			"mutex":     mutex,
			"join":      join,
			"network":   network,
			"child":     child,
			"crowd":     crowd,
			"idlers":    idlers,
			"ping-pong": func() { pingPong(1000000) },
			"serve":     serve,
		}[mode]()
	}
}
