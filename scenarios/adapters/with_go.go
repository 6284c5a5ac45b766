// The `go` stack: net/http, with one client for all hosts.
package main

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Durations are in seconds. What the scenario does not set keeps the value that http.DefaultClient has.
var options = struct {
	Method, Path, Scheme, HTTP string
	Retries                    int
	Pool                       bool
	Timeout, Keepalive         float64
	ConnectTimeout             float64 `json:"connect_timeout"`
	PoolIdle                   float64 `json:"pool_idle"`
}{Method: "GET", Path: "/", Scheme: "http", Pool: true, Keepalive: 30, ConnectTimeout: 30, PoolIdle: 90}

var errWrongBody = errors.New("the library accepted a body that was not sent")

type task struct {
	Op, Port int
	Host     string
}

func seconds(count float64) time.Duration {
	return time.Duration(count * float64(time.Second))
}

func newClient() *http.Client {
	transport := http.DefaultTransport.(*http.Transport)
	dialer := net.Dialer{Timeout: seconds(options.ConnectTimeout), KeepAlive: seconds(options.Keepalive)}
	transport.DialContext = dialer.DialContext
	transport.IdleConnTimeout = seconds(options.PoolIdle)
	transport.DisableKeepAlives = !options.Pool
	if options.HTTP == "1.1" {
		transport.TLSNextProto = map[string]func(string, *tls.Conn) http.RoundTripper{}
	}
	return &http.Client{Timeout: seconds(options.Timeout)}
}

func isRight(received []byte) bool {
	if os.Getenv("FLAKELINE_KNOWN_BODIES") != "true" || options.Method == "HEAD" {
		return true
	}
	size, err := strconv.Atoi(strings.TrimPrefix(strings.Split(options.Path, "?")[0], "/bytes/"))
	if err != nil {
		return string(received) == "ok\n"
	}
	expected := make([]byte, size)
	for at := range expected {
		expected[at] = byte(at % 251)
	}
	return bytes.Equal(received, expected)
}

func attempt(client *http.Client, task task) error {
	mark, body := "?", ""
	if strings.Contains(options.Path, "?") {
		mark = "&"
	}
	if strings.HasPrefix(options.Method, "P") {
		body = "{}"
	}
	place := net.JoinHostPort(task.Host, strconv.Itoa(task.Port))
	url := fmt.Sprintf("%s://%s%s%sop=%d", options.Scheme, place, options.Path, mark, task.Op)
	request, err := http.NewRequest(options.Method, url, strings.NewReader(body))
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	received, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode/100 != 2:
		return fmt.Errorf("HTTP %d", response.StatusCode)
	case options.HTTP == "2" && response.ProtoMajor != 2:
		return errors.New("net/http speaks HTTP/2 only over TLS, to a host that offers it")
	case !isRight(received):
		return errWrongBody
	}
	return nil
}

func perform(client *http.Client, task task) map[string]any {
	err := attempt(client, task)
	for left := options.Retries; left > 0 && err != nil && err != errWrongBody; left-- {
		err = attempt(client, task)
	}
	result := map[string]any{"op": task.Op, "ok": err == nil}
	if err != nil {
		result["error"] = err.Error()
	}
	if err == errWrongBody {
		result["class"] = "wrong_response"
	}
	return result
}

func main() {
	if os.Getenv("FLAKELINE_TLS") == "true" {
		options.Scheme = "https"
	}
	if err := json.Unmarshal([]byte(os.Getenv("FLAKELINE_OPTIONS")), &options); err != nil {
		log.Fatal(err)
	}
	var lock sync.Mutex
	say := func(line map[string]any) {
		lock.Lock()
		defer lock.Unlock()
		if err := json.NewEncoder(os.Stdout).Encode(line); err != nil {
			log.Fatal(err)
		}
	}
	client, tasks := newClient(), json.NewDecoder(os.Stdin)
	say(map[string]any{"ready": true, "versions": map[string]string{"go": strings.TrimPrefix(runtime.Version(), "go")}})
	for {
		var next task
		if tasks.Decode(&next) != nil {
			return
		}
		go func() { say(perform(client, next)) }()
	}
}
