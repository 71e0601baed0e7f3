// Writes Go's own profile of itself to cpu.pprof.
package main

import (
	"os"
	"runtime/pprof"
)

var state uint64

func step(i uint64) {
	state = (state*31 + i) % 1000003 * (state | 1) % 999983 // hot line
}

func main() {
	file, _ := os.Create("cpu.pprof")
	pprof.StartCPUProfile(file)
	for round := 0; round < 600; round++ {
		for i := uint64(0); i < 100000; i++ {
			step(i) // calling line
		}
	}
	pprof.StopCPUProfile()
}
