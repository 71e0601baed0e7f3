// For 5 s, eight clients upload compressed text to a server in the same process, through two
// connections. Both sides write to one log, so the waits are in net/http, io and log. The argument
// is the time that the log's device takes for a line. Go's block profile goes to block.pprof.
package main

import (
	"compress/gzip"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync"
	"time"
)

var text = strings.Repeat("a line of text\n", 20)

// A slowDevice discards what is written to it, after a delay.
type slowDevice struct {
	delay time.Duration
}

func (device slowDevice) Write(bytes []byte) (int, error) {
	time.Sleep(device.delay)
	return len(bytes), nil
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func compress(compressor *gzip.Writer, pipe *io.PipeWriter) {
	compressor.Reset(pipe)
	_, err := io.WriteString(compressor, text)
	check(err)
	check(compressor.Close())
	check(pipe.Close())
}

func upload(server *httptest.Server, logger *log.Logger, end time.Time) {
	compressor := gzip.NewWriter(nil)
	for time.Now().Before(end) {
		reader, writer := io.Pipe()
		go compress(compressor, writer)
		response, err := server.Client().Post(server.URL, "application/gzip", reader)
		check(err)
		check(response.Body.Close())
		logger.Print(response.Status)
	}
}

func startServer(logger *log.Logger) *httptest.Server {
	receive := func(_ http.ResponseWriter, request *http.Request) {
		_, err := io.Copy(io.Discard, request.Body)
		check(err)
		logger.Print(request.URL)
	}
	server := httptest.NewServer(http.HandlerFunc(receive))
	server.Client().Transport.(*http.Transport).MaxConnsPerHost = 2
	return server
}

func writeBlockProfile() {
	file, err := os.Create("block.pprof")
	check(err)
	check(pprof.Lookup("block").WriteTo(file, 0))
	check(file.Close())
}

func main() {
	delay, err := time.ParseDuration(os.Args[1])
	check(err)
	runtime.SetBlockProfileRate(1)
	logger := log.New(slowDevice{delay}, "", 0)
	server := startServer(logger)
	end := time.Now().Add(5 * time.Second)
	var clients sync.WaitGroup
	for i := 0; i < 8; i++ {
		clients.Add(1)
		go func() {
			defer clients.Done()
			upload(server, logger, end)
		}()
	}
	clients.Wait()
	// The block profile has only waits that ended, so the connections are closed first.
	server.Close()
	writeBlockProfile()
}
