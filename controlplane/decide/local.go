package decide

import (
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/decide/reporter"
	"github.com/apivip/apivip/controlplane/model"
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
		if probe.Began = p.now; probe.Check.OfEtcd() {
			p.plan.Probes = append(p.plan.Probes, probe)
		} else {
			p.order(p.find(probe.Backend), probe.Check, probe.Timeout)
		}
	}
	if orders.NeedsWitness == model.Readyz {
		apiserver.probes.dismissWitness() // any that it has is stale
	}
	if orders.NeedsWitness != "" {
		p.seekWitness(p.elsewhere(apiserver), atOnce)
	}
	if p.wakeAt(orders.Wake); orders.Busy {
		p.watchForStall()
	}

	switch {
	case orders.Report.Sequence != 0:
		p.plan.Heartbeat = model.Heartbeat{Report: orders.Report, Via: p.writeVia(apiserver)}
	case apiserver == nil && !p.justStarted():
		p.warn("no-local-apiserver",
			"--heartbeat is set, but the cluster lists no apiserver on this machine",
			"check --node-name, and use --heartbeat only beside an apiserver")
	}
}

func (p *pool) view(apiserver *backend) reporter.View {
	view := reporter.View{
		Now: p.now, Calm: p.shared.calm(p.now), Lossy: p.losses.lossy(p.now), HangCounts: hangCountsAfter, StaleWitness: p.staleWitness(),
		Peers: addresses(p.where(func(b *backend) bool { return !p.isHere(b) && b.served() && !b.unreachable() })),
	}
	if b := apiserver; b != nil {
		view.Local = reporter.Local{
			Address: b.address, Stopping: b.probes.stopping(), Passing: b.passing(), LastReadyz: b.schedule.lastReadyz,
			Reading: b.schedule.readOut, LastRead: b.schedule.lastRead,
		}
		if b.health.fault(byProbe) == failing {
			view.Local.Failures, view.Local.FailuresCount = b.probes.failures, p.failuresCount(b, failing)
		}
	}
	return view
}

// findLocal picks the backend on this machine: the one that the EndpointSlice lists, or
// else the one picked before. A seed does not count, as that may be a floating address
// which is here for now.
func (p *pool) findLocal() *backend {
	here := p.where(func(b *backend) bool {
		return b.origin.discovered && (b.origin.node == p.node || slices.Contains(p.here, b.address.Addr()))
	})
	if len(here) == 0 {
		return nil
	}
	if i := slices.IndexFunc(here, (*backend).listed); i >= 0 {
		return here[i]
	}
	return here[max(0, slices.IndexFunc(here, p.local.is))]
}

// writeVia returns the backends through which to write the heartbeat, the likeliest
// first. The local one comes last: when there is news, it is the one that is broken.
func (p *pool) writeVia(apiserver *backend) []netip.AddrPort {
	others := filter(p.elsewhere(apiserver), func(b *backend) bool { return b.tier() <= tierKnownGood && !b.unreachable() })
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
