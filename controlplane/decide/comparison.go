package decide

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/decide/health"
	"github.com/apivip/apivip/controlplane/decide/vips"
	"github.com/apivip/apivip/controlplane/model"
)

// comparison schedules the check that tells our servers from those of a restored copy: whether they show the
// same live data as the node's own endpoint. Only one check is under way at a time.
//
//	quiet -- a backend needs it, or routine --> reserved -- its slot --> comparing -- the answer --> quiet
type comparison struct {
	pool     *pool
	cluster  *cluster
	adoption *vips.Adoption

	state comparisonState
	// own is kubelet's server. The first comparison waits briefly to hear of it.
	own      []netip.AddrPort
	ownHeard bool

	paid      int            // how many requests have slots reserved
	next      model.Instant  // the earliest start of the next comparison
	routineAt model.Instant  // when a comparison is due although no backend needs one
	ended     model.Instant  // when the last comparison ended
	reference netip.AddrPort // the address that the last comparison took as ours
}

type comparisonState int

const (
	quiet comparisonState = iota
	reserved
	comparing
)

func (c *comparison) ownEndpointIs(e model.OwnEndpoint) {
	if !slices.Equal(c.own, e.Addresses) {
		c.routineAt = 0
	}
	c.own, c.ownHeard = e.Addresses, true
}

// awaitsFirstComparison reports whether the servers that the agent started with are about to be checked.
func (c *comparison) awaitsFirstComparison() bool {
	return c.ended == 0 && c.pool.some((*backend).works)
}

// compare returns the comparison that begins now, if any.
func (c *comparison) compare() (none model.Comparison) {
	p := c.pool
	if c.state == comparing {
		return none
	}
	backends := c.toCompare()
	firstLookOut := p.some(func(b *backend) bool {
		return b.schedule.Readyz().Out && b.schedule.Readyz().Ended == 0 && p.now.Sub(b.schedule.Readyz().Began) < stall
	})
	switch heardBy := p.started.Add(ownEndpointWithin); {
	case len(backends) == 0:
		c.state = quiet
		return none
	case !c.ownHeard && p.now < heardBy:
		p.wakeAt(heardBy)
		return none
	case p.now < c.next || c.state == quiet && firstLookOut: // after the first probes, one comparison will do for all backends
		p.wakeAt(c.next)
		return none
	}

	order := model.Comparison{References: c.references(), Backends: addresses(backends), InUse: addresses(filter(backends, (*backend).inUse)), Began: p.now}
	switch requests := order.Requests(); {
	case c.state == reserved && requests <= c.paid || p.reports || requests == 0:
	case p.justStarted() && p.reading == model.Relayed: // the first comparison does not wait for a slot
	case p.justStarted(): // starting watches use most of the rate limit, so the comparison goes now and pays afterwards
		p.budget.Spend(p.budget.Slot(p.now).Add(time.Duration(2*requests) * p.budget.Gap()))
	default:
		c.reserveSlots(requests)
		return none
	}
	c.state = comparing
	return order
}

// reserveSlots pays for a comparison's requests, and has it begin at a random moment among those slots.
// The moment is random because every agent sees a server return at the same time.
func (c *comparison) reserveSlots(requests int) {
	p := c.pool
	if slot := p.nextSlot(0); p.now < slot {
		p.wakeAt(slot)
		return
	}
	span := time.Duration(requests+1) * p.budget.Gap() // one slot extra, since the requests go all at once
	p.budget.Spend(p.now.Add(span - p.budget.Gap()))
	c.state, c.paid, c.next = reserved, requests, p.now.Add(1+p.randomWait(span))
	p.wakeAt(c.next)
}

// toCompare returns the backends that need a comparison. It adds those that are only assumed to be
// ours, and the member that was compared longest ago, as the node's own endpoint may now lead elsewhere.
func (c *comparison) toCompare() []*backend {
	p := c.pool
	routine := p.now >= c.routineAt
	backends := p.where(func(b *backend) bool {
		if b.isOutsider() {
			rested := p.now.Sub(b.membership.since) >= max(outsiderRecheck, p.budget.Cycle(20))
			return routine && slices.Contains(c.own, b.address) || rested && c.cluster.showsRunning(b)
		}
		return b.awaitsComparison()
	})
	if len(backends) == 0 && !routine {
		return nil
	}
	var oldest *backend
	for _, b := range p.where(func(b *backend) bool { return b.inUse() && !slices.Contains(backends, b) }) {
		if !b.proven() {
			backends = append(backends, b)
		} else if oldest == nil || b.membership.since < oldest.membership.since {
			oldest = b
		}
	}
	if oldest != nil && (routine || p.now.Sub(oldest.membership.since) >= routinePeriod) {
		backends = append(backends, oldest)
	}
	return backends
}

// ownEndpoints returns the addresses that say which cluster this node belongs to: kubelet's
// server, and then the seeds. A VIP's address counts too, since a dial that skips our hook
// may still reach kube-proxy or the old load balancer.
func (c *comparison) ownEndpoints() []netip.AddrPort {
	seeds := filter(c.pool.named[model.SourceSeed], func(a netip.AddrPort) bool { return !c.isSuspect(a) })
	own := slices.Concat(filter(c.own, func(a netip.AddrPort) bool { return !c.isSuspect(a) }), filter(c.own, c.isSuspect), seeds)
	return filter(own, c.leadsOut)
}

// leadsOut is false for a loopback VIP, unless a balancer on this machine listens there too.
func (c *comparison) leadsOut(a netip.AddrPort) bool {
	return !c.pool.isVIP(a) || !a.Addr().IsLoopback() || c.adoption.WasAdopted(a)
}

// isSuspect is true for a backend that may have been rebuilt while it was away. Unless kubelet has
// no other server, it must not overrule two servers that agree, or one that has worked all along.
func (c *comparison) isSuspect(address netip.AddrPort) bool {
	b := c.pool.find(address)
	if b == nil || !b.served() || b.admitted() {
		return b != nil && b.isOutsider()
	}
	return b.isOutsider() || c.sureOfServersInUse()
}

// sureOfServersInUse is false while the node has only one server, which has
// been away and could not be compared with anything.
func (c *comparison) sureOfServersInUse() bool {
	p := c.pool
	allAlong := func(b *backend) bool { return b.proven() || b.inUse() && b.health.SetAt() == 0 }
	return p.some(allAlong) || p.countServers(func(b *backend) bool { return b.inUse() && !p.mayBeBalancer(b) }) > 1
}

// references returns the addresses to compare with: the node's own
// endpoints, and then the backend that is surest to be ours.
func (c *comparison) references() (references []netip.AddrPort) {
	p := c.pool
	add := func(room int, candidates ...[]netip.AddrPort) {
		for _, a := range slices.Concat(candidates...) {
			if b := p.find(a); room > 0 && (b == nil || !b.unreachable() && (b.health.State() != health.Failed || b.isOutsider() || b.works())) && !slices.Contains(references, a) {
				references, room = append(references, a), room-1
			}
		}
	}
	returned := p.where(func(b *backend) bool { return b.served() && b.works() })
	add(maxReferences, c.ownEndpoints())
	add(1, addresses(p.where((*backend).proven)), addresses(p.where((*backend).inUse)), addresses(returned))
	return references
}

func (c *comparison) compared(e model.Compared) {
	p := c.pool
	own := c.ownEndpoints()
	c.state, c.ended, c.next, c.reference = quiet, p.now, 0, e.Reference
	c.routineAt = p.now.Add(compareEvery + p.randomWait(compareEvery))
	if len(own) > 0 && own[0] != e.Reference { // the first of the node's own endpoints may answer soon, and disagree
		c.routineAt = min(c.routineAt, p.now.Add(max(compareAgainAfter, p.budget.Cycle(10))))
	}

	matched := assumed
	if reference := p.find(e.Reference); slices.Contains(own, e.Reference) || reference != nil && reference.proven() {
		matched = member
	}
	sure := matched == member || c.sureOfServersInUse()
	for _, address := range e.Comparison.Backends {
		switch b := p.find(address); {
		case b == nil || !b.isOutsider() && b.health.SetAt() > e.Comparison.Began: // it may have been restarting
		case slices.Contains(e.Same, address):
			b.admitAs(matched, e.Comparison.Began)
		case slices.Contains(e.Different, address) && sure:
			c.foundOutsider(b, e)
		case b.isOutsider():
			b.membership.since = p.now
		case !e.Reference.IsValid() && c.mayAssume(b):
			b.admitAs(assumed, e.Comparison.Began) // with nothing to compare it with, the cluster's own list has to do
		default:
			b.schedule.VisitSoon(p.now) // which shows why, if its reads fail
			c.next = p.now.Add(max(routinePeriod, p.budget.Cycle(len(p.backends))))
		}
	}
}

// mayAssume reports whether a backend may be used although nothing could be compared with it.
// A new seed that rejects the agent's credentials will do only on a node that knows no other server.
func (c *comparison) mayAssume(b *backend) bool {
	return b.served() || c.cluster.isListed(b) || b.namedBy(model.SourceSeed) && (!b.unauthorized() || !c.pool.some((*backend).served))
}

// foundOutsider marks a backend as another cluster's. If that backend had been admitted, the others
// may have been compared with it, so all of them have to be compared again.
func (c *comparison) foundOutsider(b *backend, e model.Compared) {
	if b.admitted() {
		for _, other := range c.pool.backends {
			other.doubtMembership(e.Comparison.Began)
		}
		c.cluster.relay.Reset()
	}
	b.becomeOutsider(fmt.Sprintf("its live data differs from that of %s", e.Reference), e.Reference, c.pool.now)
	c.cluster.mergeSources()
}

// fallbackEndpoint is a way to the API when no backend works. Only the node's own endpoint will
// do: in a copy of a cluster, the seeds and the address that kube-proxy dials may lead to the original.
func (c *comparison) fallbackEndpoint() netip.AddrPort {
	own := filter(c.ownEndpoints(), func(a netip.AddrPort) bool {
		return slices.Contains(c.own, a) || c.pool.isVIP(a) && (!slices.ContainsFunc(c.own, c.leadsOut) || a == c.reference)
	})
	if len(own) == 0 {
		return netip.AddrPort{}
	}
	return own[max(0, slices.Index(own, c.reference))]
}
