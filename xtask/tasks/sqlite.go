// For 5 s, four goroutines store JSON documents in SQLite and query them. The time goes to cgo
// calls, to calls from C back into Go, and to frequent garbage collections.
package main

import (
	"database/sql"
	"encoding/json"
	"log"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/mattn/go-sqlite3"
)

type document struct {
	Title    string
	Children []document
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func newDocument(depth int) document {
	result := document{Title: strings.Repeat("word ", depth+1)}
	for i := 0; i < depth; i++ {
		result.Children = append(result.Children, newDocument(depth-1))
	}
	return result
}

func store(database *sql.DB) {
	body, err := json.Marshal(newDocument(3))
	check(err)
	_, err = database.Exec("insert into documents values (?)", string(body))
	check(err)
}

func query(database *sql.DB) {
	rows, err := database.Query("select body from documents where valid(body) order by random()")
	check(err)
	for rows.Next() {
		var body []byte
		check(rows.Scan(&body))
		var parsed any
		check(json.Unmarshal(body, &parsed))
	}
	check(rows.Err())
}

func work(end time.Time) {
	database, err := sql.Open("documents", ":memory:")
	check(err)
	defer database.Close()
	_, err = database.Exec("create table documents (body text)")
	check(err)
	for time.Now().Before(end) {
		for i := 0; i < 50; i++ {
			store(database)
		}
		query(database)
		_, err = database.Exec("delete from documents")
		check(err)
	}
}

func registerFunctions(connection *sqlite3.SQLiteConn) error {
	return connection.RegisterFunc("valid", json.Valid, true)
}

func main() {
	debug.SetGCPercent(10)
	sql.Register("documents", &sqlite3.SQLiteDriver{ConnectHook: registerFunctions})
	end := time.Now().Add(5 * time.Second)
	var workers sync.WaitGroup
	for i := 0; i < 4; i++ {
		workers.Add(1)
		go func() {
			defer workers.Done()
			work(end)
		}()
	}
	workers.Wait()
}
