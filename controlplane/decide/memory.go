package decide

import (
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/decide/health"
	"github.com/apivip/apivip/controlplane/model"
)

// startup holds what the previous agent left. Until every backend has been probed, the
// core knows less than that agent did, and so leaves its routes alone.
type startup struct {
	inherited []model.Route
	settled   bool
	steered   bool // this node has had VIPs
}

// inheriting reports whether the last agent's routes are still in force.
func (s *startup) inheriting() bool { return !s.settled && len(s.inherited) > 0 }

// recallAPIServers takes up what the state file and the kernel hold of the apiservers.
func (p *pool) recallAPIServers(memory model.Memory, inherited []model.Route) {
	p.startup.steered = memory.Steered || len(inherited) > 0
	p.startup.inherited = filter(inherited, func(r model.Route) bool { return r.Pool == 0 && r.Kind != model.AdoptedVIP })
	for _, route := range p.startup.inherited {
		if route.Kind == model.ServiceVIP && !slices.Contains(p.service, route.VIP) {
			p.service = append(p.service, route.VIP)
		}
	}
	p.recallBackends(memory.Backends)
	// Every backend in the kernel's map has served, so the pinned map is a second copy of the state file.
	for _, route := range p.startup.inherited {
		for _, address := range route.Node {
			b := p.add(address, false)
			if b != nil {
				b.origin.served = true
				if !b.isOutsider() {
					b.admitAs(assumed, 0) // it stays in use until the first comparison
				}
			}
		}
	}
}

func (p *pool) recallBackends(remembered []model.Remembered) {
	for _, r := range filter(remembered, func(r model.Remembered) bool { return r.Pool == p.id }) {
		b := p.add(r.Address, r.Discovered)
		if b == nil {
			continue
		}
		b.origin = origin{discovered: r.Discovered, listed: r.Listed, served: true, absentFor: r.AbsentFor}
		p.assign(b, r.Node)
		b.server.drain.follow(r.Drain)
		if r.Outsider {
			b.becomeOutsider("the agent found that out before it last started", netip.AddrPort{}, 0)
		} else if r.Foreign {
			b.health.Set(health.ByCertificate, health.Foreign, "it showed another cluster's certificate before the agent started", 0)
		}
		if r.Removed {
			b.health.Set(health.ByReport, health.Removed, "its etcd member was removed before the agent started", 0)
		}
	}
}

// settle ends the start once every backend has been probed, and the owner waits for nothing more.
func (p *pool) settle(ownerWaits bool) {
	s := &p.startup
	s.steered = s.steered || p.settings.Mode != model.Observe
	if s.settled {
		return
	}
	deadline := p.started.Add(routinePeriod)
	unprobed := len(p.backends) == 0 || ownerWaits || p.some(func(b *backend) bool { return b.probes.last == "" })
	s.settled = !unprobed || p.now >= deadline
	if !s.settled {
		p.wakeAt(deadline)
	}
}

func (p *pool) memory() model.Memory {
	memory := model.Memory{Service: p.service, Steered: p.startup.steered, Nodes: p.budget.Nodes()}
	for _, b := range p.where(func(b *backend) bool { return b.served() || b.isOutsider() }) {
		memory.Backends = append(memory.Backends, model.Remembered{
			Pool:       p.id,
			Address:    b.address,
			Node:       b.server.name,
			Discovered: b.origin.discovered,
			Listed:     b.origin.listed,
			Foreign:    b.health.Fault(health.ByCertificate) == health.Foreign,
			Outsider:   b.isOutsider(),
			Removed:    b.health.Fault(health.ByReport) == health.Removed,
			Drain:      b.server.drain.annotation,
			// This changes in coarse steps, as each change is a write to disk.
			AbsentFor: min(b.origin.absentFor, p.settings.ForgetAfter).Truncate(p.settings.ForgetAfter / 24),
		})
	}
	return memory
}
