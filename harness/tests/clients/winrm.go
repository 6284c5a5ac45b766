// Runs a command on a host, in cmd or in PowerShell, and passes on its output and exit code. A fourth argument,
// `ntlm`, replaces Basic.
package main

import (
	"log"
	"os"

	"github.com/masterzen/winrm"
)

func main() {
	host, shell, command := os.Args[1], os.Args[2], os.Args[3]
	if shell == "powershell" {
		command = winrm.Powershell(command)
	}
	// A command that takes longer is polled for again.
	parameters := winrm.NewParameters("PT0H0M1S", "en-US", 153600)
	if len(os.Args) > 4 && os.Args[4] == "ntlm" {
		parameters.TransportDecorator = func() winrm.Transporter { return &winrm.ClientNTLM{} }
	}
	endpoint := &winrm.Endpoint{Host: host, Port: 5985}
	client, err := winrm.NewClientWithParameters(endpoint, "flakeline", "flakeline", parameters)
	if err != nil {
		log.Fatal(err)
	}
	code, err := client.Run(command, os.Stdout, os.Stderr)
	if err != nil {
		log.Fatal(err)
	}
	os.Exit(code)
}
