// Adds two goroutines to goroutines.go that wait in calls from C: one on a thread of Go's, and one on a thread of C's.
package main

/*
#include <pthread.h>
extern void callback(void);
static inline void *call_back(void *unused) { callback(); return 0; }
static inline void call_back_on_new_thread(void) { pthread_t thread; pthread_create(&thread, 0, call_back, 0); }
*/
import "C"

//export callback
func callback() { <-never }

func caller() { C.call_back(nil) }

func init() {
	startCallbacks = func() {
		go caller()
		C.call_back_on_new_thread()
	}
}
