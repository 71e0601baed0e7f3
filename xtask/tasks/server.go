// This program is a net/http server on a free loopback port, which it writes to port.txt.
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
)

func greet(response http.ResponseWriter, _ *http.Request) {
	io.WriteString(response, "hello\n")
}

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	port := fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
	if err := os.WriteFile("port.txt", []byte(port), 0o644); err != nil {
		log.Fatal(err)
	}
	log.Fatal(http.Serve(listener, http.HandlerFunc(greet)))
}
