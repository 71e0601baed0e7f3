// Routes many requests, in memory, to the paths on standard input.
package main

import (
	"bufio"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/gorilla/mux"
)

func main() {
	served := 0
	router := mux.NewRouter()
	var requests []*http.Request
	for paths := bufio.NewScanner(os.Stdin); paths.Scan(); {
		router.HandleFunc(paths.Text(), func(http.ResponseWriter, *http.Request) { served++ })
		requests = append(requests, httptest.NewRequest("GET", paths.Text(), nil))
	}
	response := httptest.NewRecorder()
	for i := 0; i < 1000000; i++ {
		router.ServeHTTP(response, requests[i%len(requests)])
	}
	fmt.Println(served)
}
