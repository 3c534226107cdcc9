package model

import (
	"net/netip"
	"slices"
)

// Picture is a snapshot of all that the API says about the control plane. The agents beside the
// apiservers put it in their heartbeats, so that no worker has to watch the sources.
// Other releases read its JSON, so a field may be added but not changed.
type Picture struct {
	Nodes   int              `json:"nodes,omitempty"` // zero where unknown
	Service []netip.AddrPort `json:"service"`

	Listed          []netip.AddrPort `json:"listed,omitempty"`   // the addresses in the EndpointSlice
	ListedVersion   uint64           `json:"listedVersion"`      // the resource version at which they were read
	Machines        []Machine        `json:"machines,omitempty"` // the control-plane Nodes
	MachinesVersion uint64           `json:"machinesVersion"`

	// What the apiservers' identity Leases name.
	Identities []netip.AddrPort `json:"identities,omitempty"`
	Hosts      []Machine        `json:"hosts,omitempty"`

	// Doubted are the backends that fail this agent's probes while their own heartbeats say ready.
	Doubted []netip.AddrPort `json:"doubted,omitempty"`
}

// Same reports whether two pictures say the same, whenever they were read. Either may be nil.
func (p *Picture) Same(other *Picture) bool {
	if p == nil || other == nil {
		return p == other
	}
	return p.Nodes == other.Nodes && slices.Equal(p.Service, other.Service) && slices.Equal(p.Listed, other.Listed) && slices.Equal(p.Doubted, other.Doubted) &&
		slices.Equal(p.Identities, other.Identities) && SameMachines(p.Machines, other.Machines) && SameMachines(p.Hosts, other.Hosts)
}

// SameMachines reports whether two lists are equal.
func SameMachines(a, b []Machine) bool {
	return slices.EqualFunc(a, b, func(a, b Machine) bool {
		return a.Name == b.Name && a.Drain == b.Drain && a.DrainRequest == b.DrainRequest && a.Zone == b.Zone && slices.Equal(a.Addresses, b.Addresses)
	})
}
