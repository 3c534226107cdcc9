package decide

import (
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/decide/health"
	"github.com/apivip/apivip/controlplane/model"
)

// A restored copy of a cluster has the same keys and the same Nodes, so neither a certificate
// nor a Node shows that a server is ours. A backend therefore earns trust in two steps:
//
//  1. It is sent credentials once the cluster shows a running apiserver there (see isVouchedFor).
//  2. It gets dials once it has shown the same live data as the node's own endpoint (see
//     comparison.go), and it has to show that again whenever it has been away.
type membershipState int

const (
	unproven membershipState = iota
	member                   // it has shown our data
	assumed                  // there was no sure reference to compare it with, but it once served or the cluster lists it
	outsider                 // it has shown other data; it is not probed, and is no fallback
)

type membership struct {
	state   membershipState
	since   model.Instant  // when the evidence for that state was taken
	witness netip.AddrPort // for an outsider: the reference that showed our data
	vouched bool           // it may be sent credentials
	// answersSince is when an address that is not vouched for began to show an apiserver's certificate.
	answersSince model.Instant
}

// doubtMembership asks for a new comparison, unless the last one began after that time.
func (b *backend) doubtMembership(before model.Instant) {
	if m := &b.membership; m.state != outsider && m.since < before {
		m.state = unproven
		b.server.report.forgetReady()
	}
}

func (b *backend) isOutsider() bool { return b.membership.state == outsider }

func (b *backend) admitAs(state membershipState, since model.Instant) {
	if b.isOutsider() {
		b.becomeUntested(since)
	}
	b.membership = membership{state: state, since: since, vouched: true}
}

// becomeOutsider marks a backend as another cluster's. The witness is the address that showed our
// data at the same time. An outsider from the state file has no witness.
func (b *backend) becomeOutsider(reason string, witness netip.AddrPort, now model.Instant) {
	b.membership = membership{state: outsider, since: now, witness: witness}
	b.probes.last, b.probes.detail = model.Foreign, ""
	b.health.Set(health.ByCertificate, health.Foreign, "not of this cluster: "+reason, now)
}

// admitted reports whether a backend has been taken for ours since it last failed.
func (b *backend) admitted() bool {
	m := b.membership
	return (m.state == member || m.state == assumed) && m.since >= b.health.SetAt()
}

// proven reports whether a backend works and has shown that it is ours, so that others can be compared with it.
func (b *backend) proven() bool { return b.inUse() && b.membership.state == member }

func (b *backend) inUse() bool { return b.works() && b.admitted() }

// awaitsComparison reports whether a backend works, but this agent has
// not yet seen that it belongs to our cluster.
func (b *backend) awaitsComparison() bool {
	inherited := b.membership.since == 0
	return b.works() && (!b.admitted() || inherited)
}

// provenByHeartbeat reports whether a ready heartbeat came through our cluster after the backend
// last failed. The agent that wrote it has already made the comparison.
func (b *backend) provenByHeartbeat() bool {
	ownAddress := b.served() || b.namedBy(model.SourceHeartbeat)
	return !b.isOutsider() && ownAddress && b.server.report.readySince > b.health.SetAt()
}

// vouch says whether a backend may be sent credentials. If it may from now on, it is probed afresh.
func (b *backend) vouch(vouched bool, now model.Instant) {
	m := &b.membership
	if vouched == m.vouched {
		return
	}
	m.vouched, m.answersSince = vouched, 0
	if vouched && b.schedule.Readyz().Began != 0 {
		b.becomeUntested(now)
	}
}

// beginServing adds the backends that are in use to the last-known-good. It reports whether there were any to add.
func (p *pool) beginServing() bool {
	added := p.where(func(b *backend) bool { return b.inUse() && !b.served() })
	for _, b := range added {
		b.origin.served = true
	}
	return len(added) > 0
}

// becomeUntested discards what was seen while a backend could not be probed, so that its first pass admits it.
func (b *backend) becomeUntested(now model.Instant) {
	b.probes = probes{}
	b.health.Reset()
	b.schedule.LookAfresh(now)
}

// works is true for a backend that passes its probes or, while none does, a quorum read.
func (b *backend) works() bool {
	admissible := b.passing() || b.probes.last == model.Unauthorized
	return admissible && b.health.State() != health.Failed && b.health.State() != health.Untested || b.unready() && b.schedule.ReadPassedAfter(b.probes.failures.FirstFailure())
}

// certificateSeen takes the result of a handshake, which replaces the
// probe of an address that may not be sent credentials.
func (p *pool) certificateSeen(b *backend, e model.Probed) {
	switch m := &b.membership; {
	case m.vouched: // it was vouched for while the handshake was out
		b.schedule.LookAfresh(p.now)
	case e.Result == model.Passed:
		b.probes.noteReachable()
		b.health.Reset()
		if m.answersSince == 0 {
			m.answersSince = p.now
		}
	default:
		m.answersSince = 0
		p.probeEnded(b, e)
	}
}

// isUnlisted reports whether an apiserver with our keys has run for too long without the cluster showing it.
func (p *pool) isUnlisted(b *backend) bool {
	since := b.membership.answersSince
	return since != 0 && !b.unreachable() && p.now.Sub(since) >= listedWithin
}

func (p *pool) isForeign(b *backend) bool { return b.isOutsider() || p.isUnlisted(b) }

// trusted returns the addresses that the operator or the EndpointSlice gave, which no worker could have chosen.
func (p *pool) trusted(kubelet []netip.AddrPort) (ips []netip.Addr) {
	for _, address := range slices.Concat(p.named[model.SourceSeed], kubelet, addresses(p.where((*backend).listed))) {
		ips = append(ips, address.Addr())
	}
	return ips
}
