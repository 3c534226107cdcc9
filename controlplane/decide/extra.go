package decide

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/decide/health"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// followAPIServers gives an extra VIP's pool what holds for a whole machine: that it is
// there, its name, its drain, and that it is another cluster's. An apiserver's health
// says nothing about the port beside it.
func (p *pool) followAPIServers(event model.Event) {
	p.budget.Count(p.apiservers.budget.Nodes())
	if p.kind.members == theirMachines {
		p.nameMachines()
		p.followOutsiders()
	}
	for _, s := range p.servers() {
		s.drain.follow("")
	}
	for _, b := range p.backends {
		for _, apiserver := range p.apiservers.at(b.address.Addr()) {
			if s := apiserver.server; s.name != "" {
				p.assign(b, s.name)
				b.server.drain.follow(s.drain.annotation)
			}
		}
	}
	if p.kind.dialsOnly {
		p.borrowCertificates()
		p.borrowWitness(event)
	}
}

func (p *pool) nameMachines() {
	named := map[model.Source][]netip.AddrPort{}
	for _, b := range p.apiservers.backends {
		address := netip.AddrPortFrom(b.address.Addr(), p.id.Port)
		switch {
		case b.health.Fault(health.ByCertificate) == health.Foreign, !b.served() && p.apiservers.replaced(b):
		case !b.served() && !(b.listed() && b.health.State() == health.Failed): // it has yet to show that it is ours, or never can
		case !p.apiservers.mayBeBalancer(b):
			named[model.SourceAPIServer] = append(named[model.SourceAPIServer], address)
		case b.served():
			named[model.SourceSeed] = append(named[model.SourceSeed], address)
		}
	}
	for _, source := range []model.Source{model.SourceAPIServer, model.SourceSeed} {
		if !slices.Equal(p.named[source], named[source]) {
			p.nominated(model.Nominated{Source: source, Backends: named[source]})
		}
	}
}

// followOutsiders keeps away from the other ports of a machine that has another cluster's data.
func (p *pool) followOutsiders() {
	for _, b := range p.backends {
		machine := p.apiservers.at(b.address.Addr())
		switch i := slices.IndexFunc(machine, (*backend).isOutsider); {
		case i >= 0 && !b.isOutsider():
			b.becomeOutsider("the apiserver on its machine is another cluster's", machine[i].membership.witness, p.now)
		case i < 0 && b.isOutsider() && len(machine) > 0:
			b.admitAs(member, p.now)
		}
	}
}

// borrowCertificates is needed as a dial cannot tell whose an address has become.
func (p *pool) borrowCertificates() {
	for _, b := range p.backends {
		if machine := p.apiservers.at(b.address.Addr()); len(machine) > 0 {
			apiserver := machine[max(0, slices.IndexFunc(machine, (*backend).served))] // another port may be a wrong guess
			b.health.CopyCertificate(&apiserver.health, b.passing(), p.now)
		}
	}
	p.drop(func(b *backend) bool {
		return b.health.Fault(health.ByCertificate) == health.Foreign && len(p.apiservers.at(b.address.Addr())) == 0
	}, "it is another cluster's, and its apiserver is forgotten")
}

// borrowWitness is for when only a backend on this machine answers, which it does with
// the cable pulled too. An apiserver elsewhere shows that the cable is in.
func (p *pool) borrowWitness(event model.Event) {
	e, ok := event.(model.Probed)
	if !ok || e.Probe.Pool != p.apiservers.id || e.Probe.Check == model.Loss || e.Result != model.Passed {
		return
	}
	apiserver := p.apiservers.find(e.Probe.Backend)
	if apiserver != nil && p.apiservers.showsOurLink(apiserver) && p.some(func(b *backend) bool { return p.isHere(b) && b.passing() }) {
		p.witnessSilence(p.backends, apiserver.address, e.Probe.Began)
	}
}

// dropped reports whether a Service no longer lists a backend, and has others. Its
// address may be another pod's by now, which would pass for it.
func (p *pool) dropped(b *backend) bool {
	return p.kind.members == serviceEndpoints && !b.listed() && p.some(func(o *backend) bool { return o.listed() && o.healthy() })
}

func (p *pool) warnOfEmptyVIP() {
	i := slices.IndexFunc(p.plan.Routes, func(r model.Route) bool { return len(r.Node) == 0 })
	if p.kind.follows() && i >= 0 && !p.justStarted() {
		p.warn(problem.ExtraVIPEmpty.About(p.id),
			fmt.Sprintf("the VIP %s leads nowhere: no backend of %s in its address family has passed a check", p.plan.Routes[i].VIP, p.id))
	}
}
