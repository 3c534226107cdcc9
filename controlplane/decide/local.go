package decide

import (
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/decide/health"
	"github.com/apivip/apivip/controlplane/decide/reporter"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// local joins the reporter to what the node believes. On a worker it is empty.
type local struct {
	reporter *reporter.Reporter
	address  netip.AddrPort // of the apiserver on this machine
}

func newLocal(start Start) local {
	if start.Incarnation == "" {
		return local{}
	}
	return local{reporter: reporter.New(start.Node, start.Incarnation)}
}

func (l *local) is(b *backend) bool { return l.address == b.address }

func (l *local) etcdClosed() {
	if l.reporter != nil {
		l.reporter.EtcdClosed()
	}
}

func (l *local) etcdChecked(now model.Instant, e model.Probed, trusted bool) {
	if l.reporter != nil {
		l.reporter.EtcdChecked(now, e, trusted)
	}
}

func (l *local) sampleHeard(now model.Instant) {
	if l.reporter != nil {
		l.reporter.SampleHeard(now)
	}
}

func (l *local) linkTested() {
	if l.reporter != nil {
		l.reporter.LinkTested()
	}
}

func (l *local) dismissWitness() {
	if l.reporter != nil {
		l.reporter.DismissWitness()
	}
}

// publish shows the reporter what the node believes, and carries out its orders.
func (p *pool) publish() {
	if p.local.reporter == nil {
		return
	}
	apiserver := p.findLocal()
	if p.local.address = (netip.AddrPort{}); apiserver != nil {
		p.local.address = apiserver.address
	}
	orders := p.local.reporter.Step(p.view(apiserver))

	for _, probe := range orders.Probes {
		if probe.Began = p.now; probe.Check.OfEtcd() || probe.Check == model.Requests {
			p.plan.Probes = append(p.plan.Probes, probe)
		} else {
			p.order(p.find(probe.Backend), probe.Check, probe.Timeout)
		}
	}
	if orders.NeedsWitness == model.Readyz {
		apiserver.probes.dismissWitness() // any that it has is stale
	}
	if orders.NeedsWitness != "" {
		p.seekWitness(p.elsewhere(apiserver.server), atOnce)
	}
	if p.wakeAt(orders.Wake); orders.Busy {
		p.watchForStall()
	}
	if p.local.reporter.SamplingForbidden() {
		p.warn(problem.RequestsUnreadable,
			"this agent may not list its apiserver's requests in flight, so no node moves connections there at an install or for balance")
	}

	switch {
	case orders.Report.Sequence != 0:
		others := filter(p.ownBackends(), func(b *backend) bool { return b.address != orders.Report.Address && (b.served() || b.listed()) })
		p.plan.Heartbeat = model.Heartbeat{Report: orders.Report, Addresses: addresses(others), Picture: p.picture(), Sample: orders.Sample, Via: p.writeVia(apiserver, orders.Report.Health)}
	case len(p.ownBackends()) == 0 && !p.justStarted():
		p.warn(problem.NoLocalAPIServer, "--heartbeat is set, but the cluster lists no apiserver on this machine")
	}
}

func (p *pool) view(apiserver *backend) reporter.View {
	view := reporter.View{
		Now: p.now, Calm: p.shared.calm(p.now), Lossy: p.losses.lossy(p.now), HangCounts: hangCountsAfter, StaleWitness: p.staleWitness(), SamplePeriod: p.samplePeriod(),
		Peers: addresses(p.where(func(b *backend) bool { return !p.isHere(b) && b.served() && !b.outOfReach() })),
	}
	if b := apiserver; b != nil {
		view.Local = reporter.Local{
			Address: b.address, Stopping: b.probes.stopping(), Frozen: b.freeze.test.Proven(), Passing: b.passing() && b.admitted() && !b.awaitsComparison(), LastReadyz: b.schedule.lastReadyz,
			Reading: b.schedule.readOut, LastRead: b.schedule.lastRead, FailedAt: b.health.SetAt(),
		}
		if b.health.Fault(health.ByProbe) == health.Failing {
			view.Local.Failures, view.Local.FailuresCount = b.probes.failures, p.failuresCount(b, health.Failing)
		}
	}
	return view
}

// ownBackends returns the addresses of the apiserver on this machine. A seed does not
// count, as that may be a floating address which is here for now.
func (p *pool) ownBackends() []*backend {
	return p.where(func(b *backend) bool {
		return b.origin.discovered && (b.server.name != "" && b.server.name == p.node || slices.Contains(p.here, b.address.Addr()))
	})
}

// findLocal picks the one by which the reporter judges it. An address behind NAT or a
// guessed port may never have worked from here, and would make a sound server look dead.
func (p *pool) findLocal() *backend {
	onInterface := func(b *backend) bool { return slices.Contains(p.here, b.address.Addr()) }
	own := filter(p.ownBackends(), func(b *backend) bool { return !b.isOutsider() && (b.served() || b.listed() && onInterface(b)) })
	// Where all advertise one address, that may float away in the moment that this server fails.
	stays := func(b *backend) bool {
		return len(p.named[model.SourceEndpoints]) != 1 || slices.Contains(b.origin.sources, model.SourceNode)
	}
	for _, better := range []func(*backend) bool{(*backend).served, onInterface, stays, (*backend).listed, p.local.is} {
		if some := filter(own, better); len(some) > 0 {
			own = some
		}
	}
	if len(own) == 0 {
		return nil
	}
	return own[0]
}

// writeVia returns the backends through which to write the heartbeat, the likeliest
// first. The local one comes last: when there is news, it is the one that is broken.
func (p *pool) writeVia(apiserver *backend, reported model.Health) []netip.AddrPort {
	others := filter(p.elsewhere(apiserver.server), func(b *backend) bool {
		// To say ready is to vouch for this server, so that must never be written into another cluster.
		ours := reported != model.Ready || b.admitted() && !b.awaitsComparison()
		return ours && b.tier() <= tierKnownGood && !b.unreachable()
	})
	// The order is steady, as the writer keeps its connection to the first.
	rank := func(b *backend) tier {
		if b.address != p.local.reporter.Witness() && (b.schedule.readOut || b.schedule.readFailed()) {
			return tierNever
		}
		return b.tier()
	}
	slices.SortStableFunc(others, func(a, b *backend) int { return int(rank(a) - rank(b)) })
	return append(addresses(others), apiserver.address)
}
