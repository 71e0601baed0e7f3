// Spends its time in step, inlined into hot.
package main

var state uint64

func step(i uint64) {
	state = (state*31 + i) % 1000003 * (state | 1) % 999983 // hot line
}

//go:noinline
func hot() {
	for i := uint64(0); i < 30000000; i++ {
		step(i)
	}
}

func main() {
	hot()
}
