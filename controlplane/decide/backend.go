package decide

import (
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/decide/eviction"
	"github.com/apivip/apivip/controlplane/decide/health"
	"github.com/apivip/apivip/controlplane/decide/schedule"
	"github.com/apivip/apivip/controlplane/model"
)

// backend is one address at which a server may be. Most of its parts have a file of their own.
type backend struct {
	address netip.AddrPort
	server  *server
	origin  origin // which sources name it

	// These hold what has been seen of it.
	probes   probes
	entrance entrance
	lag      lag
	loss     loss
	clients  clients
	standing standing
	silence  silence
	freeze   freeze
	outages  recent
	quorumAt model.Instant // when it last showed that it reaches etcd's quorum

	// These hold what follows from that.
	membership membership
	health     health.Health
	status     status
	leftovers  eviction.Leftovers
	streams    eviction.Streams
	eviction   eviction.Progress
	schedule   schedule.Schedule
}

// origin is how a backend came to be known, and why it is still remembered.
type origin struct {
	sources    []model.Source // the sources that name it now
	discovered bool           // some source other than a seed has named it, now or before
	listed     bool           // the EndpointSlice lists it
	served     bool           // it is one of the last-known-good

	absentFor    time.Duration // how long it has been unreachable while another backend was healthy
	droppedSince model.Instant // when its Service stopped listing it
}

func (b *backend) namedBy(source model.Source) bool { return slices.Contains(b.origin.sources, source) }

func (b *backend) healthy() bool { return b.health.State() == health.Healthy }
func (b *backend) passing() bool { return b.probes.last == model.Passed }
func (b *backend) served() bool  { return b.origin.served }
func (b *backend) listed() bool  { return b.origin.listed }
func (b *backend) ipv4() bool    { return b.address.Addr().Is4() }
func (b *backend) ipv6() bool    { return !b.ipv4() }

func (b *backend) unreachable() bool {
	return b.probes.last == model.Refused || b.probes.last == model.Unanswered
}

// outOfReach reports whether the address leads nowhere from this node, or leads to another cluster.
func (b *backend) outOfReach() bool {
	return b.unreachable() || b.probes.last == model.Foreign || b.isOutsider()
}

// join makes a backend one more address of another backend's server. A new address starts with what
// the server's agent has reported, since /readyz may still pass from a cache.
func (b *backend) join(other *backend) {
	b.server = other.server
	if c := other.health.Condition(health.ByReport); c.Fault != health.NoFault && b.health.State() == health.Untested && !b.served() {
		b.health.Set(health.ByReport, c.Fault, c.Reason, other.health.SetAt())
	}
}

func addresses(backends []*backend) []netip.AddrPort {
	return each(backends, func(b *backend) netip.AddrPort { return b.address })
}
