package decide

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/apivip/apivip/controlplane/decide/health"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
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
	assumed                  // nothing sure could be compared with it, and it once served or the cluster lists it
	outsider                 // it has shown other data; it is not probed, and is no fallback
)

type membership struct {
	state   membershipState
	since   model.Instant  // when the evidence for that state was taken
	witness netip.AddrPort // against an outsider
	vouched bool           // it may be sent credentials
	// answersSince is for an address that is not vouched for, and yet has an apiserver's certificate.
	answersSince model.Instant
}

func (m *membership) become(state membershipState, since model.Instant) {
	*m = membership{state: state, since: since, vouched: state != outsider}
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
	b.membership.become(state, since)
}

func (m *membership) stayOutsider(now model.Instant) { m.since = now }

// becomeOutsider takes the witness, which showed our data in the meantime. A remembered outsider has none.
func (b *backend) becomeOutsider(reason string, witness netip.AddrPort, now model.Instant) {
	b.membership.become(outsider, now)
	b.membership.witness = witness
	b.probes.note(model.Probed{Result: model.Foreign})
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

// awaitsComparison reports whether a backend answers, and may be another cluster's for all that this agent has seen.
func (b *backend) awaitsComparison() bool {
	inherited := b.membership.since == 0
	return b.works() && (!b.admitted() || inherited)
}

// provenByHeartbeat is for a heartbeat that came through our cluster after the backend last
// failed. The agent that wrote it has made the comparison.
func (b *backend) provenByHeartbeat() bool {
	ownAddress := b.served() || slices.Contains(b.origin.sources, model.SourceHeartbeat)
	return !b.isOutsider() && ownAddress && b.server.report.readySince > b.health.SetAt()
}

// followMembership says which backends may be sent credentials, and admits those that work and are ours.
func (p *pool) followMembership() {
	admitted := false
	for _, b := range p.backends {
		m := &b.membership
		// For another pool, the apiservers' pool has judged the machine.
		if vouched := !b.isOutsider() && (p.kind.follows() || p.isVouchedFor(b)); vouched != m.vouched {
			if m.vouched, m.answersSince = vouched, 0; vouched && b.schedule.readyzBegan != 0 {
				b.becomeUntested(p.now)
			}
		}
		if m.vouched && !b.admitted() && (p.kind.follows() || b.provenByHeartbeat()) {
			m.become(member, p.now)
		}
		// A copy's tokens name pods that the original lacks, so the original rejects them.
		if rejections := &b.credentials.rejections; b.unauthorized() && rejections.Proven() && p.heardSources() && !p.showsRunning(b) {
			b.becomeOutsider("it rejects this cluster's credentials, and this cluster shows no apiserver there", rejections.Witness(), p.now)
		}
		if b.inUse() && !b.served() {
			b.origin.noteServed()
			admitted = true
		}
	}
	if admitted {
		p.mergeSources() // other addresses of its server may now be needless
	}
}

// becomeUntested discards what was seen while a backend could not be probed, so that its first pass admits it.
func (b *backend) becomeUntested(now model.Instant) {
	b.probes.restart()
	b.health.Reset()
	b.schedule.lookAfresh(now)
}

// works is true for a backend that passes its probes or, while none does, a quorum read.
func (b *backend) works() bool {
	admissible := b.passing() || b.unauthorized()
	return admissible && b.health.State() != health.Failed && b.health.State() != health.Untested || b.unready() && b.schedule.readPassed && b.schedule.lastRead > b.probes.failures.FirstFailure()
}

// isVouchedFor is false for an address that only a Node's label or an old Lease names.
func (p *pool) isVouchedFor(b *backend) bool {
	return b.served() || b.admitted() || slices.Contains(b.origin.sources, model.SourceSeed) || p.showsRunning(b)
}

// showsRunning reports whether the cluster has live evidence of an apiserver at this address or on its Node.
func (p *pool) showsRunning(b *backend) bool {
	name := b.server.name
	return p.isListed(b) || slices.Contains(p.named[model.SourceIdentity], b.address) ||
		name != "" && (p.hasIdentity(name) || p.lacksServers())
}

func (k *known) heardSources() bool {
	_, heard := k.named[model.SourceEndpoints]
	return heard && len(k.machines[model.SourceIdentity]) > 0
}

// isListed reports whether the EndpointSlice or a live heartbeat has the backend's server.
func (p *pool) isListed(b *backend) bool {
	return slices.ContainsFunc(p.backendsOf(b.server), (*backend).listed) || slices.ContainsFunc(p.claims, func(c model.Claim) bool {
		_, live := p.relay.heard[c.Node]
		return live && (c.Node == b.server.name || slices.Contains(c.Addresses, b.address))
	})
}

// hasIdentity reports whether an apiserver renews its identity Lease on that Node.
func (k *known) hasIdentity(node string) bool {
	return slices.ContainsFunc(k.machines[model.SourceIdentity], func(host model.Machine) bool { return sameHost(host.Name, node) })
}

// sameHost allows for a Node's name that has a domain where the hostname has none, or the reverse.
func sameHost(a, b string) bool {
	return a == b || strings.HasPrefix(a, b+".") || strings.HasPrefix(b, a+".")
}

// lacksServers reports whether more apiservers run than the EndpointSlice leads to, and
// their hostnames do not tell on which Nodes. Any control-plane Node may then have one.
func (k *known) lacksServers() bool {
	hosts := k.machines[model.SourceIdentity]
	unmatched := slices.ContainsFunc(hosts, func(host model.Machine) bool {
		return !slices.ContainsFunc(k.machines[model.SourceNode], func(node model.Machine) bool { return sameHost(host.Name, node.Name) })
	})
	return unmatched && len(hosts) > len(k.where(func(b *backend) bool { return b.listed() && (b.served() || !b.unreachable()) }))
}

// certificateSeen takes a handshake that stood in for the probe of an address that is not vouched for.
func (p *pool) certificateSeen(b *backend, e model.Probed) {
	switch m := &b.membership; {
	case m.vouched: // since the handshake began
		b.schedule.lookAfresh(p.now)
	case e.Result == model.Passed:
		b.probes.noteReachable()
		b.health.Reset()
		if m.answersSince == 0 {
			m.answersSince = p.now
		}
	default:
		m.answersSince = 0
		p.readyzEnded(b, e)
	}
}

// isUnlisted reports whether an apiserver with our keys has run for too long without the cluster showing it.
func (p *pool) isUnlisted(b *backend) bool {
	since := b.membership.answersSince
	return since != 0 && !b.unreachable() && p.now.Sub(since) >= listedWithin
}

func (p *pool) isForeign(b *backend) bool { return b.isOutsider() || p.isUnlisted(b) }

func (p *pool) warnOfForeignServers() {
	if foreign := addresses(p.where(p.isForeign)); len(foreign) > 0 && !p.kind.follows() {
		p.warn(problem.ForeignServers,
			fmt.Sprintf("%d of the apiservers that this node knows have this cluster's keys but belong to another cluster, such as %s; they get no dials", len(foreign), foreign[0]))
	}
}

// trusted returns the addresses that the operator or the EndpointSlice gave, which no worker could have chosen.
func (p *pool) trusted() (ips []netip.Addr) {
	for _, address := range slices.Concat(p.named[model.SourceSeed], p.comparison.own, addresses(p.where((*backend).listed))) {
		ips = append(ips, address.Addr())
	}
	return ips
}
