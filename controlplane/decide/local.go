package decide

import (
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/decide/failover"
	"github.com/apivip/apivip/controlplane/decide/health"
	"github.com/apivip/apivip/controlplane/decide/reporter"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// local joins the reporter and etcd failover to what the node believes. Only an agent beside an apiserver has one.
type local struct {
	pool     *pool
	reporter *reporter.Reporter
	failover *failover.Failover // may be nil
}

// take passes on the events that concern those two.
func (l *local) take(event model.Event) {
	if l.failover != nil {
		l.failover.Take(l.pool.now, l.pool.resumed, event)
	}
	switch e := event.(type) {
	case model.Hinted:
		if e.Sign == model.EtcdClosed {
			l.reporter.EtcdClosed()
		}
	case model.Probed:
		if e.Probe.Pool == l.pool.id {
			l.probed(e)
		}
	}
}

func (l *local) probed(e model.Probed) {
	switch p := l.pool; e.Probe.Check {
	case model.EtcdHealth, model.EtcdMembership:
		l.reporter.EtcdChecked(p.now, e, p.trusts(e))
	case model.Requests:
		l.reporter.Sampled(e)
	case model.Loss:
		l.reporter.LinkTested(e.Probe)
	case model.Quorum:
		l.readEnded(e)
	}
}

func (l *local) readEnded(e model.Probed) {
	p := l.pool
	switch through, apiserver := p.find(e.Probe.Backend), p.find(p.local); {
	case through == nil || apiserver == nil || through.isOutsider() || e.Probe.Anonymous || e.Instead != "" || !p.trusts(e):
	case through == apiserver:
		l.reporter.ReadLocally(p.now, e)
	case e.Result == model.Passed && through.mayWitness() && through.server != apiserver.server:
		l.reporter.ReadElsewhere(p.now, e)
	}
}

// failOver comes before publish, because a server that can be kept working is not reported.
func (l *local) failOver() (orders failover.Orders) {
	if l.failover == nil {
		return orders
	}
	p := l.pool
	orders = l.failover.Step(failover.View{
		Now: p.now, Settings: p.settings, APIServer: p.local, MayBeLoss: p.lossy() || l.reporter.TestingLinks(), HangCounts: hangCountsAfter,
	})
	p.wakeAt(orders.Wake)
	if len(orders.Jobs) > 0 {
		p.watchForStall()
	}
	return orders
}

// publish shows the reporter what the node believes, and carries out its orders. It returns the heartbeat to write.
func (l *local) publish(picture *model.Picture, outlook failover.Outlook) model.Heartbeat {
	p := l.pool
	if p.shared.ongoing() {
		l.reporter.DismissWitness()
	}
	apiserver := l.findLocal()
	p.local = netip.AddrPort{}
	if apiserver != nil {
		p.local = apiserver.address
	}
	view := l.view(apiserver)
	view.Failover = outlook
	orders := l.reporter.Step(view)
	p.etcdInDoubt = orders.EtcdInDoubt

	for _, probe := range orders.Probes {
		probe.Began = p.now
		if probe.Check.OfEtcd() || probe.Check == model.Requests {
			p.out.probes = append(p.out.probes, probe)
		} else {
			p.order(p.find(probe.Backend), probe.Check, probe.Timeout)
		}
	}
	if orders.NeedsWitness == model.Readyz {
		apiserver.probes.failures.Dismiss() // any witness that it has is stale
	}
	if orders.NeedsWitness != "" {
		p.seekWitness(p.elsewhere(apiserver.server), atOnce)
	}
	p.wakeAt(orders.Wake)
	if orders.Busy {
		p.watchForStall()
	}
	if l.reporter.SamplingForbidden() {
		p.warn(problem.RequestsUnreadable,
			"this agent may not list its apiserver's requests in flight, so no node moves connections there at an install or for balance")
	}

	switch {
	case orders.Report.Sequence != 0:
		others := filter(p.where(p.isOwn), func(b *backend) bool { return b.address != orders.Report.Address && (b.served() || b.listed()) })
		return model.Heartbeat{Report: orders.Report, Addresses: addresses(others), Picture: picture, Sample: orders.Sample, Via: l.writeVia(apiserver, orders.Report.Health)}
	case len(p.where(p.isOwn)) == 0 && !p.justStarted():
		p.warn(problem.NoLocalAPIServer, "--heartbeat is set, but the cluster lists no apiserver on this machine")
	}
	return model.Heartbeat{}
}

func (l *local) view(apiserver *backend) reporter.View {
	p := l.pool
	view := reporter.View{
		Now: p.now, Calm: p.shared.calm(p.now), Lossy: p.lossy(), HangCounts: hangCountsAfter, StaleWitness: p.staleWitness(), SamplePeriod: p.samplePeriod(),
		Peers: addresses(p.where(func(b *backend) bool { return !p.isHere(b) && b.served() && !b.outOfReach() })),
	}
	if b := apiserver; b != nil {
		view.Local = reporter.Local{
			Address: b.address, Stopping: b.probes.stopping(), Lingers: b.lingers(), Frozen: b.freeze.test.Proven() || b.isStarved(), LastReadyz: b.schedule.Readyz().Ended,
			Passing: b.passing() && b.visited() && b.admitted() && !b.awaitsComparison(),
			Reading: b.schedule.Read().Out, LastRead: b.schedule.Read().Ended, FailedAt: b.health.SetAt(),
		}
		if b.health.Fault(health.ByProbe) == health.Failing {
			view.Local.Failures, view.Local.FailuresCount = b.probes.failures, p.failuresCount(b, health.Failing)
		}
	}
	return view
}

// findLocal picks the address by which the reporter judges the local apiserver. An address behind NAT, or a
// guessed port, may never have worked from here, and would make a sound server look dead.
func (l *local) findLocal() *backend {
	p := l.pool
	onInterface := func(b *backend) bool { return slices.Contains(p.here, b.address.Addr()) }
	own := filter(p.where(p.isOwn), func(b *backend) bool { return !b.isOutsider() && (b.served() || b.listed() && onInterface(b)) })
	// If all servers advertise one address, that address may float away just as this server fails.
	stays := func(b *backend) bool {
		return len(p.named[model.SourceEndpoints]) != 1 || b.namedBy(model.SourceNode) || p.isSeededServer(b)
	}
	for _, better := range []func(*backend) bool{(*backend).served, onInterface, stays, (*backend).listed, p.isLocal} {
		if some := filter(own, better); len(some) > 0 {
			own = some
		}
	}
	if len(own) == 0 {
		return nil
	}
	return own[0]
}

// writeVia returns the backends through which to write the heartbeat, the likeliest first. The local
// apiserver comes last, because it is the broken one whenever there is bad news.
func (l *local) writeVia(apiserver *backend, reported model.Health) []netip.AddrPort {
	others := filter(l.pool.elsewhere(apiserver.server), func(b *backend) bool {
		// A ready heartbeat vouches for this server, so it must never be written into another cluster.
		ours := reported != model.Ready || b.admitted() && !b.awaitsComparison()
		return ours && b.tier() <= tierKnownGood && !b.unreachable()
	})
	// The order must be stable, as the writer keeps its connection to the first backend.
	rank := func(b *backend) tier {
		if b.address != l.reporter.Witness() && (b.schedule.Read().Out || b.schedule.ReadFailed()) {
			return tierNever
		}
		return b.tier()
	}
	slices.SortStableFunc(others, func(a, b *backend) int { return int(rank(a) - rank(b)) })
	return append(addresses(others), apiserver.address)
}
