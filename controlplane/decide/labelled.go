package decide

import (
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
)

// Any number of Nodes may have the control-plane label, and most of them may run no apiserver. The
// agent uses every Node that other evidence supports, and only a few of the rest.

// supportedNodes returns a test for whether another source, or the state
// file, suggests that a Node runs an apiserver.
func (c *cluster) supportedNodes() func(model.Machine) bool {
	p := c.pool
	names, ips := map[string]bool{}, map[netip.Addr]bool{}
	for _, claim := range c.claims {
		names[claim.Node] = true
	}
	for _, address := range slices.Concat(p.named[model.SourceEndpoints], p.named[model.SourceIdentity], p.named[model.SourceSeed]) {
		ips[address.Addr()] = true
	}
	for _, b := range p.where((*backend).served) {
		names[b.server.name], ips[b.address.Addr()] = true, true
	}
	return func(m model.Machine) bool {
		return names[m.Name] || c.hasIdentity(m.Name) || slices.ContainsFunc(m.Addresses, func(ip netip.Addr) bool { return ips[ip] })
	}
}

// chooseNodes returns the Nodes that fit within the limits, in the same order. Those that were chosen
// before keep their place, because the address of a Node that lost it would still be probed for a while.
func chooseNodes(labelled, before []model.Machine, supported func(model.Machine) bool) []model.Machine {
	had, chosen := map[string]bool{}, map[string]bool{}
	for _, m := range before {
		had[m.Name] = true
	}
	room := map[bool]int{true: model.MaxBackends, false: maxUnsupportedNodes}
	for _, hadPlace := range []bool{true, false} {
		for _, m := range filter(labelled, func(m model.Machine) bool { return had[m.Name] == hadPlace }) {
			isSupported := supported(m)
			room[isSupported]--
			chosen[m.Name] = room[isSupported] >= 0
		}
	}
	return filter(labelled, func(m model.Machine) bool { return chosen[m.Name] })
}
