package model

import (
	"net/netip"
	"slices"
)

// Picture is a snapshot of all that the API says about the control plane. The agents beside the
// apiservers put it in their heartbeats, so that no worker has to watch the sources.
type Picture struct {
	Nodes   int // zero where unknown
	Service []netip.AddrPort

	Listed   []netip.AddrPort // the addresses in the EndpointSlice
	Machines []Machine        // the control-plane Nodes
	// The resource versions at which those two were read.
	ListedVersion, MachinesVersion uint64

	// What the apiservers' identity Leases name.
	Identities []netip.AddrPort
	Hosts      []Machine

	// Doubted are the backends that fail this agent's probes while their own heartbeats say ready.
	Doubted []netip.AddrPort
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
