package decide

import (
	"net/netip"

	"github.com/apivip/apivip/controlplane/model"
)

// backend is one address at which a server may be. Each part has a file of its own.
type backend struct {
	address netip.AddrPort
	origin  origin // who names it
	drain   drain

	// What has been seen of it,
	probes      probes
	credentials credentials
	silence     silence
	report      report

	// and what follows from that.
	health   health
	status   status
	eviction eviction
	schedule schedule
}

func (b *backend) healthy() bool { return b.health.state == healthy }
func (b *backend) passing() bool { return b.probes.last == model.Passed }
func (b *backend) served() bool  { return b.origin.served }
func (b *backend) listed() bool  { return b.origin.listed }
func (b *backend) ipv4() bool    { return b.address.Addr().Is4() }
func (b *backend) ipv6() bool    { return !b.ipv4() }

func (b *backend) unreachable() bool {
	return b.probes.last == model.Refused || b.probes.last == model.Unanswered
}

// sameMachine reports whether two addresses lead to one machine, as far as anyone
// has said. One cannot be the other's witness, or take its place.
func sameMachine(a, b *backend) bool {
	return a == b || a.origin.node != "" && a.origin.node == b.origin.node
}

func addresses(backends []*backend) (list []netip.AddrPort) {
	for _, b := range backends {
		list = append(list, b.address)
	}
	return list
}
