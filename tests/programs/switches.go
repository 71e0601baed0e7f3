// Spends its time off the goroutine's stack, in the way that its first argument names. The second
// argument is the number of milliseconds to run for. switches_cgo.go adds the ways that need C.
package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"
)

var workloads = map[string]func(){
	"clock":    readClock,
	"allocate": allocate,
	"grow":     growStacks,
	"recurse":  recurseDeeply,
	"yield":    yield,
	"signal":   signalSelf,
}

var isOver int32
var sum int
var kept [64][]*int

func isRunning() bool { return atomic.LoadInt32(&isOver) == 0 }

//go:noinline
func readClock() {
	for isRunning() {
		sum += time.Now().Nanosecond() // reads the clock
	}
}

// Large blocks are allocated on the system stack, where the goroutine also helps to mark them.
//
//go:noinline
func allocate() {
	for round := 0; isRunning(); round++ {
		kept[round%len(kept)] = make([]*int, 8<<10)
	}
}

//go:noinline
func descend(depth int, atBottom func()) int {
	var frame [16]int
	frame[depth%len(frame)] = depth
	if depth == 0 {
		atBottom()
		return 0
	}
	return descend(depth-1, atBottom) + frame[sum&15]
}

// Each goroutine starts with a small stack, which the runtime copies each time that it doubles.
//
//go:noinline
func growStacks() {
	debug.SetGCPercent(-1)
	done := make(chan int)
	for isRunning() {
		go growStack(done)
		<-done
	}
}

//go:noinline
func growStack(done chan int) {
	done <- descend(400, func() {})
}

// The stack takes about 50 KB.
//
//go:noinline
func recurseDeeply() {
	descend(350, readClock)
}

//go:noinline
func yield() {
	go yieldToo()
	for isRunning() {
		runtime.Gosched()
	}
}

//go:noinline
func yieldToo() {
	for isRunning() {
		runtime.Gosched()
	}
}

//go:noinline
func signalSelf() {
	runtime.LockOSThread()
	process := syscall.Getpid()
	thread := syscall.Gettid()
	for isRunning() {
		// The runtime has a handler for this signal, with which it preempts goroutines.
		syscall.Tgkill(process, thread, syscall.SIGURG)
	}
}

func main() {
	milliseconds, _ := strconv.Atoi(os.Args[2])
	time.AfterFunc(time.Duration(milliseconds)*time.Millisecond, func() {
		atomic.StoreInt32(&isOver, 1)
	})
	workloads[os.Args[1]]()
}
