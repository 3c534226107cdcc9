package decide

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/decide/health"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// extra owns the pool behind an extra VIP: a Service's endpoints, or another port on the apiservers'
// machines. It learns about the machines from the apiservers' pool, and never changes that pool.
type extra struct {
	pool       *pool
	apiservers *pool
}

func newExtra(id model.Pool, start Start, apiservers *pool) *extra {
	p := newPool(id, start, apiservers.random)
	// A pool's number in the kernel does not say what the pool is, and the config may have changed.
	p.startup.inherited = filter(start.Inherited, func(r model.Route) bool {
		return r.Pool != 0 && slices.Contains(p.settings.ExtraVIPsOf(id), r.VIP)
	})
	p.recallBackends(start.Memory.Extras)
	return &extra{pool: p, apiservers: apiservers}
}

// step makes the same passes as Core.stepAPIServers, less those that only the apiservers need.
// Its requests wait for the restart of a watch as theirs do.
func (x *extra) step(now model.Instant, event model.Event, watchesPaidAt model.Instant) model.Plan {
	p := x.pool
	p.passTime(now)
	x.take(event)
	x.followAPIServers(event)
	p.forget()
	x.admit()

	p.judge()
	p.settle(false)
	routes := x.route()
	p.budget.Hold(watchesPaidAt)

	p.followSharedFailure()
	evictions, paced := p.evict(routes), p.pace(routes)
	p.probe(0)

	plan := p.describe(routes)
	plan.Evictions, plan.Paced, plan.Trusted = evictions, paced, p.trusted(nil)
	plan.Warnings = append(plan.Warnings, x.warnings(routes)...)
	return plan
}

func (x *extra) take(event model.Event) {
	if e, ok := event.(model.Nominated); ok && e.Pool == x.pool.id {
		x.nominated(e)
	}
	remerge := x.pool.take(event)
	if remerge {
		x.mergeSources()
	}
}

func (x *extra) nominated(e model.Nominated) {
	p := x.pool
	p.named[e.Source] = e.Backends
	x.mergeSources()
	for _, b := range p.backends {
		p.assign(b, e.Nodes[b.address])
	}
}

func (x *extra) mergeSources() {
	x.pool.dropVIPs()
	x.pool.nameAll()
	x.pool.dropCandidates()
}

// admit needs no comparison of live data, as the apiservers' pool has judged each machine.
func (x *extra) admit() {
	p := x.pool
	for _, b := range p.backends {
		b.vouch(!b.isOutsider(), p.now)
		if b.membership.vouched && !b.admitted() {
			b.admitAs(member, p.now)
		}
	}
	admitted := p.beginServing()
	if admitted {
		x.mergeSources()
	}
}

func (x *extra) route() routes {
	p, certifier := x.pool, x.pool
	if p.dialsOnly {
		certifier = x.apiservers
	}
	routes, _ := p.route(routes{}.with(model.ExtraVIP, p.settings.ExtraVIPsOf(p.id)), certifier)
	return routes
}

func (x *extra) warnings(routes routes) []model.Warning {
	p, i := x.pool, slices.IndexFunc(routes, func(r model.Route) bool { return len(r.Node) == 0 })
	if i < 0 || p.justStarted() {
		return nil
	}
	return []model.Warning{model.NewWarning(problem.ExtraVIPEmpty.About(p.id),
		fmt.Sprintf("the VIP %s leads nowhere: no backend of %s in its address family has passed a check", routes[i].VIP, p.id))}
}

// followAPIServers copies what holds for a whole machine: that it exists, its name, its drain, and whether it belongs
// to another cluster. Health is not copied, as an apiserver's health says nothing about another port.
func (x *extra) followAPIServers(event model.Event) {
	p := x.pool
	p.budget.Count(x.apiservers.budget.Nodes())
	p.here = x.apiservers.here
	if !p.pods {
		x.nameMachines()
		x.followOutsiders()
	}
	for _, s := range p.servers() {
		s.drain.follow("")
	}
	for _, b := range p.backends {
		for _, apiserver := range x.apiservers.at(b.address.Addr()) {
			if s := apiserver.server; s.name != "" {
				p.assign(b, s.name)
				b.server.drain.follow(s.drain.annotation)
				b.server.drain.removedUntil = s.drain.removedUntil
			}
		}
	}
	if p.dialsOnly {
		x.borrowCertificates()
		x.borrowWitness(event)
	}
}

func (x *extra) nameMachines() {
	named := map[model.Source][]netip.AddrPort{}
	for _, b := range x.apiservers.backends {
		address := netip.AddrPortFrom(b.address.Addr(), x.pool.id.Port)
		switch {
		case b.health.Fault(health.ByCertificate) == health.Foreign, !b.served() && x.apiservers.replaced(b):
		case !b.served() && (!b.listed() || b.health.State() != health.Failed): // it has not shown that it is ours
		case !x.apiservers.mayBeBalancer(b):
			named[model.SourceAPIServer] = append(named[model.SourceAPIServer], address)
		case b.served():
			named[model.SourceSeed] = append(named[model.SourceSeed], address)
		}
	}
	for _, source := range []model.Source{model.SourceAPIServer, model.SourceSeed} {
		if !slices.Equal(x.pool.named[source], named[source]) {
			x.nominated(model.Nominated{Source: source, Backends: named[source]})
		}
	}
}

// followOutsiders keeps away from the other ports of a machine that has another cluster's data.
func (x *extra) followOutsiders() {
	p := x.pool
	for _, b := range p.backends {
		machine := x.apiservers.at(b.address.Addr())
		switch i := slices.IndexFunc(machine, (*backend).isOutsider); {
		case i >= 0 && !b.isOutsider():
			b.becomeOutsider("the apiserver on its machine is another cluster's", machine[i].membership.witness, p.now)
		case i < 0 && b.isOutsider() && len(machine) > 0:
			b.admitAs(member, p.now)
		}
	}
}

// borrowCertificates copies the verdict on each machine's certificate,
// since a dial cannot tell who has an address now.
func (x *extra) borrowCertificates() {
	p := x.pool
	for _, b := range p.backends {
		if machine := x.apiservers.at(b.address.Addr()); len(machine) > 0 {
			apiserver := machine[max(0, slices.IndexFunc(machine, (*backend).served))] // another port may be a wrong guess
			b.health.CopyCertificate(&apiserver.health, b.passing(), p.now)
		}
	}
	p.drop(func(b *backend) bool {
		return b.health.Fault(health.ByCertificate) == health.Foreign && len(x.apiservers.at(b.address.Addr())) == 0
	}, "it is another cluster's, and its apiserver is forgotten")
}

// borrowWitness helps when only a backend on this machine answers, which it would do with the cable pulled
// too. An answer from an apiserver on another machine shows that this node is not cut off.
func (x *extra) borrowWitness(event model.Event) {
	p := x.pool
	e, ok := event.(model.Probed)
	if !ok || e.Probe.Pool != x.apiservers.id || e.Probe.Check == model.Loss || e.Result != model.Passed {
		return
	}
	apiserver := x.apiservers.find(e.Probe.Backend)
	if apiserver != nil && x.apiservers.showsOurLink(apiserver) && p.some(func(b *backend) bool { return p.isHere(b) && b.passing() }) {
		p.witnessSilence(p.backends, apiserver.address, e.Probe.Began)
	}
}
