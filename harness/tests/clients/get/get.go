// Fetches a URL, with a time-out in seconds.
package main

import (
	"io"
	"log"
	"net/http"
	"os"
	"time"
)

func main() {
	limit, _ := time.ParseDuration(os.Args[2] + "s")
	response, err := (&http.Client{Timeout: limit}).Get(os.Args[1])
	if err == nil {
		_, err = io.ReadAll(response.Body)
	}
	if err != nil {
		log.Fatal(err)
	}
	if response.StatusCode != 200 {
		log.Fatal(response.Status)
	}
}
