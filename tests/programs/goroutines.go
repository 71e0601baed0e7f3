// Leaves goroutines in known states until its input ends. The argument chooses the states.
package main

import (
	"os"
	"os/signal"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const crowdSize = 1000

var (
	never = make(chan int)
	full  = make(chan int)
	mutex sync.Mutex
	table sync.RWMutex
	group sync.WaitGroup
	sum   int
	// The file with C code sets this.
	startCallbacks = func() {}
)

func nap() { time.Sleep(time.Hour) }

func sleeper()  { nap() }
func receiver() { <-never }
func sender()   { full <- 1 }
func locker()   { mutex.Lock() }
func viewer()   { table.RLock() }
func joiner()   { group.Wait() }

func chooser() {
	select {
	case <-never:
	case full <- 1:
	}
}

func listener() {
	condition := sync.NewCond(new(sync.Mutex))
	condition.L.Lock()
	condition.Wait()
}

func reader(pipe *os.File) { pipe.Read(make([]byte, 1)) }

func member(number int) { sum += number + <-never }

func diver(depth int) {
	if depth == 0 {
		<-never
	}
	diver(depth - 1)
}

// A fault makes the signal handler inject a call into this function, which has no frame.
//
//go:noinline
func load(pointer *int) int { return *pointer }

func faulter() {
	defer receiver()
	sum = load(nil)
}

func finalizer(*[64]byte) { <-never }

func finisher() {}

func wait() {
	mutex.Lock()
	table.Lock()
	group.Add(1)
	signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	input, output, _ := os.Pipe()
	defer output.Close()
	go sleeper()
	go receiver()
	go sender()
	go locker()
	go viewer()
	go joiner()
	go chooser()
	go listener()
	go reader(input)
	go diver(5000)
	go faulter()
	for number := 0; number < crowdSize; number++ {
		go member(number)
	}
	go finisher()
	startCallbacks()
	runtime.SetFinalizer(new([64]byte), finalizer)
	runtime.GC()
	// Each byte of input wakes one goroutine, which then waits at the same place again.
	turns := make(chan int)
	go repeater(turns)
	for {
		if count, _ := os.Stdin.Read(make([]byte, 1)); count == 0 {
			return
		}
		turns <- 1
	}
}

func repeater(turns chan int) {
	for range turns {
	}
}

var isDone int32

//go:noinline
func spin() {
	for atomic.LoadInt32(&isDone) == 0 {
	}
}

func spinner() { spin() }

func main() {
	switch os.Args[1] {
	case "wait":
		wait()
	case "spin":
		runtime.GOMAXPROCS(1)
		go spinner()
		go spinner()
		os.Stdin.Read(make([]byte, 1))
	case "starve":
		// Without preemption by signals, the new goroutine never gets the only processor.
		runtime.GOMAXPROCS(1)
		go finisher()
		for count := 0; count < 1e11; count++ {
		}
	}
}
