// look_up NAME TIMES: looks the name up that often with Go's own resolver, and prints + for each success and - for
// each failure.
package main

import (
	"context"
	"net"
	"os"
	"strconv"
)

func main() {
	resolver := net.Resolver{PreferGo: true}
	for left, _ := strconv.Atoi(os.Args[2]); left > 0; left-- {
		if _, err := resolver.LookupIPAddr(context.Background(), os.Args[1]); err == nil {
			os.Stdout.WriteString("+")
		} else {
			os.Stdout.WriteString("-")
		}
	}
}
