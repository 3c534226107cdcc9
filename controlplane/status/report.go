// Package status shows what the agent knows: as JSON, as a table, as metrics
// and over HTTP.
package status

import (
	"net/netip"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// Report is the document behind /status and `apivip status -o json`. Its
// fields are a promise to users' programs: add to them, and change none.
type Report struct {
	Version  string          `json:"version"`
	Node     string          `json:"node"`
	Mode     model.Mode      `json:"mode"`
	Ready    bool            `json:"ready"`
	Reason   string          `json:"reason,omitempty"` // why it is not ready
	VIPs     []VIP           `json:"vips"`
	Backends []Backend       `json:"backends"`
	Warnings []model.Warning `json:"warnings"`
}

// VIP is a virtual address and where it leads at present.
type VIP struct {
	Address     netip.AddrPort   `json:"address"`
	Kind        model.VIPKind    `json:"kind"`
	Backends    []netip.AddrPort `json:"backends"`
	PodBackends []netip.AddrPort `json:"podBackends"`
}

// Backend is one apiserver address.
type Backend struct {
	Address     netip.AddrPort `json:"address"`
	Node        string         `json:"node,omitempty"`
	State       model.State    `json:"state"`
	Reason      string         `json:"reason"`
	Since       time.Time      `json:"since,omitzero"`
	Sources     []model.Source `json:"sources"`
	Connections int            `json:"connections"` // sockets that reached it through a VIP
}
