// Calls that change threads, move with their stacks, panic or are preempted. The argument picks the case.
package main

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

var total uint64

//go:noinline
func add(amount int) {
	atomic.AddUint64(&total, uint64(amount))
}

//go:noinline
func handle(request int) { // handle starts
	add(1) // before the sleep
	if request%10 == 0 {
		time.Sleep(20 * time.Millisecond) // sleep
	}
	runtime.Gosched() // yield
	add(2)            // after the yield
}

// The array makes the frame large, so that the stack has to grow several times.
//
//go:noinline
func descend(depth int) int { // descend starts
	var padding [1000]int
	padding[depth] = depth
	if depth == 0 {
		time.Sleep(5 * time.Millisecond) // at the bottom
		return 0
	}
	below := descend(depth - 1) // recurse
	return below + padding[depth/2]
}

//go:noinline
func gather(arrived *sync.WaitGroup, release chan struct{}) {
	arrived.Done()
	<-release // wait for all
}

//go:noinline
func abandon(round int, pointer *int) {
	if round%3 == 0 {
		runtime.Goexit() // exit the goroutine
	}
	add(*pointer) // dereference
	add(1)        // survived
}

//go:noinline
func mix(state uint64) uint64 { // mix starts
	for step := 0; step < 4; step++ {
		state = state*6364136223846793005 + 1
		add(int(state >> 60)) // mix in
	}
	return state
}

func inParallel(goroutines int, work func(index int)) {
	var done sync.WaitGroup
	done.Add(goroutines)
	for index := 0; index < goroutines; index++ {
		go func(index int) {
			defer done.Done()
			work(index)
		}(index)
	}
	done.Wait()
}

func crowd(size int) {
	var arrived sync.WaitGroup
	arrived.Add(size)
	release := make(chan struct{})
	go func() {
		arrived.Wait()
		close(release)
	}()
	inParallel(size, func(int) { gather(&arrived, release) })
}

// Each round's goroutine takes over the g of an earlier one, which may have ended in mid-call.
func abandonCalls() {
	for round := 0; round < 90; round++ {
		inParallel(1, func(int) {
			defer func() {
				if recover() != nil {
					add(1000)
				}
			}()
			var pointer *int
			if round%3 == 1 {
				pointer = &round
			}
			abandon(round, pointer)
		})
	}
}

// Collections preempt goroutines and shrink their stacks, while more preemption signals arrive.
func disturb() {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGURG)
	for {
		runtime.GC()
		for count := 0; count < 20; count++ {
			_ = syscall.Kill(os.Getpid(), syscall.SIGURG)
			time.Sleep(50 * time.Microsecond)
		}
	}
}

func main() {
	runtime.GOMAXPROCS(4)
	switch os.Args[1] {
	case "handle":
		inParallel(8, func(int) {
			for request := 0; request < 50; request++ {
				handle(request)
			}
		})
	case "descend":
		inParallel(10, func(int) { add(descend(99)) })
	case "crowd":
		crowd(100000)
	case "abandon":
		abandonCalls()
	case "mix":
		go disturb()
		inParallel(4, func(index int) {
			state := uint64(index)
			for round := 0; round < 2000; round++ {
				state = mix(state)
			}
		})
	}
	fmt.Println(total)
}
