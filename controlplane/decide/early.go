package decide

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/decide/eviction"
	"github.com/apivip/apivip/controlplane/model"
)

// A daemon's early connection was made before its VIP was steered, as at an install or a boot.
// It is moved when it is known to be idle, in passes that come further and further apart.
// Meanwhile it depends on the balancer that it dialled, so that is checked often, and the
// connection is cut regardless if the balancer stops answering.

// earlyVIP is a VIP that has such connections.
type earlyVIP struct {
	address netip.AddrPort
	due     model.Instant // the next pass
	passes  int
	order   model.MoveOrder // while one is under way

	balancer balancerTest
}

// balancerTest finds a balancer silent if it fails several checks in a row, and a server has
// passed a probe between the first and the last. That rules out a fault of this node or of all servers.
type balancerTest struct {
	out          bool
	due          model.Instant
	failures     int
	failingSince model.Instant
	witnessed    bool // before the check that is out began
	silent       bool
}

type earlyVIPs []*earlyVIP

func (all earlyVIPs) find(address netip.AddrPort) *earlyVIP {
	if i := slices.IndexFunc(all, func(v *earlyVIP) bool { return v.address == address }); i >= 0 {
		return all[i]
	}
	return nil
}

// swept takes a new list of them.
func (all *earlyVIPs) swept(e model.Swept, now model.Instant) {
	*all = filter(*all, func(v *earlyVIP) bool { return slices.Contains(e.Early, v.address) })
	for _, address := range e.Early {
		if all.find(address) == nil {
			*all = append(*all, &earlyVIP{address: address, due: now})
		}
	}
}

func (all *earlyVIPs) moved(e model.Moved, now model.Instant) {
	switch v := all.find(e.Order.VIP); {
	case v == nil || v.order != e.Order:
	case e.Finished:
		*all = filter(*all, func(other *earlyVIP) bool { return other != v })
	default:
		v.order = model.MoveOrder{}
		v.due = now.Add(min(time.Second+time.Duration(v.passes)*moveRetry, longestMoveRetry))
		v.passes++
	}
}

func (p *pool) moveEarly() {
	for _, v := range p.early {
		i := slices.IndexFunc(p.plan.Routes, func(r model.Route) bool { return r.VIP == v.address && len(r.Node) > 0 })
		if i < 0 || p.dryRun() {
			v.order, v.balancer = model.MoveOrder{}, balancerTest{}
			continue
		}
		if isAdopted(p.plan.Routes[i]) {
			p.checkBalancer(v)
		}
		switch {
		case v.order.Purpose == model.Unstick:
		case v.balancer.silent && p.shared.calm(p.now):
			v.balancer = balancerTest{due: p.now.Add(eviction.RetryAfter)}
			v.order = model.MoveOrder{Purpose: model.Unstick, VIP: v.address, Deadline: p.now}
		case !p.steady():
			v.order, v.due = model.MoveOrder{}, max(v.due, p.now)
		case v.order.Purpose == "" && p.probedSince(v.due):
			v.order = model.MoveOrder{Purpose: model.Protect, VIP: v.address, Spread: p.budget.Jitter(), Deadline: p.passDeadline()}
		}
		if v.order.Purpose != "" {
			p.plan.Moves = append(p.plan.Moves, v.order)
		}
	}
}

func (p *pool) checkBalancer(v *earlyVIP) {
	t, i := &v.balancer, slices.IndexFunc(p.plan.Adoptions, func(a model.Adoption) bool { return a.Address == v.address })
	if p.wakeAt(t.due); i < 0 || t.out || p.now < t.due {
		return
	}
	t.out = true
	t.witnessed = t.failures > 0 && p.some(func(b *backend) bool {
		return p.routed(b) && b.passing() && !b.schedule.readyzOut && b.schedule.readyzBegan >= t.failingSince
	})
	p.plan.Probes = append(p.plan.Probes, model.Probe{
		Backend: v.address, Name: p.plan.Adoptions[i].Name, Check: model.Balancer, Began: p.now, Timeout: handshakeTimeout,
	})
}

func (p *pool) balancerChecked(e model.Probed) {
	v := p.early.find(e.Probe.Backend)
	if v == nil {
		return
	}
	t, routine := &v.balancer, p.now.Add(max(routinePeriod, p.budget.Gap()))
	if e.Result == model.Passed || e.Result == model.Inconclusive || !p.trusts(e) {
		*t = balancerTest{due: routine}
		return
	}
	t.out, t.due, t.failingSince = false, routine, cmp.Or(t.failingSince, p.now)
	if t.failures++; t.failures < checksForSilence {
		t.due = p.now.Add(closePeriod)
	}
	t.silent = t.witnessed && t.failures >= checksForSilence
	for _, b := range p.where(func(b *backend) bool { return b.passing() && b.schedule.readyzBegan < t.failingSince }) {
		b.schedule.readyzSoon(p.now)
	}
}
