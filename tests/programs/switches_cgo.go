// The workloads of switches.go that call C.
package main

/*
#include <pthread.h>
#include <unistd.h>

void calledBack(int depth);

// This variable moves Go's own away from its usual place in thread-local storage.
static __thread volatile long total[5];

static __attribute__((noinline)) void compute(void) {
	for (int i = 0; i < 100000; i++) total[i & 3] += i;
}

static __attribute__((noinline)) void call_back(int depth) {
	calledBack(depth);
	total[0]++;
}

static void *start_thread(void *unused) {
	call_back(0);
	return unused;
}

static void run_thread(void) {
	pthread_t thread;
	pthread_create(&thread, 0, start_thread, 0);
	pthread_join(thread, 0);
}
*/
import "C"

func init() {
	workloads["c"] = callC
	workloads["callback"] = callThroughC
	workloads["thread"] = callFromThread
	workloads["sleep"] = sleepInC
}

//go:noinline
func callC() {
	for isRunning() {
		C.compute()
	}
}

//go:noinline
func callThroughC() {
	C.call_back(1)
}

//export calledBack
func calledBack(depth C.int) {
	if depth > 0 {
		C.call_back(depth - 1)
	} else {
		readClock()
	}
}

//go:noinline
func callFromThread() {
	C.run_thread()
}

//go:noinline
func sleepInC() {
	for isRunning() {
		C.usleep(20000) // sleeps in C
	}
}
