package model

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/apivip/apivip/controlplane/model/problem"
)

// Daemons are the programs whose apiserver address is read from their configuration.
func Daemons() []string { return []string{"kubelet", "kube-proxy"} }

// k3s runs kubelet inside its own process, whose name starts with this.
const k3sPrefix = "k3s"

// DaemonPrograms returns the process names that IsDaemon accepts, for the kernel. A final "*" matches any ending.
func DaemonPrograms() []string { return append(Daemons(), k3sPrefix+"*") }

// IsDaemon reports whether a process of this name runs one of the Daemons.
func IsDaemon(program string) bool { return IsOneOf(program, Daemons()) }

// IsOneOf reports whether a program is among the commands. "*" matches every program, and "kubelet" also matches k3s.
func IsOneOf(program string, commands []string) bool {
	return slices.ContainsFunc(commands, func(command string) bool {
		return command == "*" || command == program || command == "kubelet" && strings.HasPrefix(program, k3sPrefix)
	})
}

// Inspected gives the present state of all the endpoints.
type Inspected struct {
	Endpoints []Endpoint
	Partial   bool // more endpoints may follow, so one that is missing is not given up
	Settled   bool // every certificate was seen, so another inspection would find the same
}

// Endpoint is an address at which the node's daemons dial the apiserver, such as
// kubeadm's controlPlaneEndpoint.
type Endpoint struct {
	Address netip.AddrPort
	Name    string           // the server name that the daemons verify
	Here    bool             // the address is one of this machine's
	Listens bool             // and a program listens there
	Silent  bool             // it completed no handshake
	Shows   Showing          // ShowsNothing unless the result is certain
	Valid   []netip.AddrPort // the backends whose certificates the daemons would accept
	Invalid []netip.AddrPort // the backends whose certificates they would reject; the rest have shown none yet
}

// Showing says whose certificate an endpoint presents.
type Showing string

// The certificates that an endpoint may present.
const (
	ShowsNothing Showing = ""
	ShowsServer  Showing = "server"  // an apiserver's, whatever name is asked for
	ShowsByName  Showing = "by-name" // an apiserver's for this name alone: it routes by SNI
	ShowsOther   Showing = "other"
)

// KnownEndpoint is what is remembered of an endpoint, for when it no longer answers.
type KnownEndpoint struct {
	Address netip.AddrPort `json:"address"`
	Shows   Showing        `json:"shows,omitempty"`
	Adopted bool           `json:"adopted,omitempty"`
}

// Adoption is what became of an endpoint.
type Adoption struct {
	Address netip.AddrPort
	Name    string
	Refusal problem.Refusal // empty if it is a VIP
	// Shared says that other programs may dial the address for something else, so only the daemons are steered.
	Shared bool
}
