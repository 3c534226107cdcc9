package decide

import (
	"net/netip"
	"slices"
	"time"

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

	checkOut     bool
	checkDue     model.Instant
	failedChecks int           // in a row
	failingSince model.Instant // the end of the first of them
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
		v.order, v.failedChecks = model.MoveOrder{}, 0
		v.due = now.Add(min(time.Second+time.Duration(v.passes)*moveRetry, longestMoveRetry))
		v.passes++
	}
}

func (p *pool) moveEarly() {
	for _, v := range p.early {
		i := slices.IndexFunc(p.plan.Routes, func(r model.Route) bool { return r.VIP == v.address && len(r.Node) > 0 })
		if i < 0 || p.dryRun() {
			v.order, v.failedChecks = model.MoveOrder{}, 0
			continue
		}
		if isAdopted(p.plan.Routes[i]) {
			p.checkBalancer(v)
		}
		switch {
		case v.order.Purpose == model.Unstick:
		case v.failedChecks >= checksForSilence && p.shared.calm(p.now) && p.passedSince(v.failingSince):
			v.order = model.MoveOrder{Purpose: model.Unstick, VIP: v.address, Deadline: p.now}
		case !p.steady():
			v.order, v.due = model.MoveOrder{}, max(v.due, p.now)
		case v.order.Purpose == "" && p.probedSince(v.due):
			v.order = model.MoveOrder{Purpose: model.Protect, VIP: v.address, Spread: p.budget.jitter(), Deadline: p.passDeadline()}
		}
		if v.order.Purpose != "" {
			p.plan.Moves = append(p.plan.Moves, v.order)
		}
	}
}

func (p *pool) checkBalancer(v *earlyVIP) {
	i := slices.IndexFunc(p.plan.Adoptions, func(a model.Adoption) bool { return a.Address == v.address })
	if p.wakeAt(v.checkDue); i < 0 || v.checkOut || p.now < v.checkDue {
		return
	}
	v.checkOut = true
	p.plan.Probes = append(p.plan.Probes, model.Probe{
		Backend: v.address, Name: p.plan.Adoptions[i].Name, Check: model.Balancer, Began: p.now, Timeout: handshakeTimeout,
	})
}

func (p *pool) balancerChecked(e model.Probed) {
	v := p.early.find(e.Probe.Backend)
	if v == nil {
		return
	}
	v.checkOut, v.checkDue = false, p.now.Add(max(routinePeriod, p.budget.gap()))
	if e.Result == model.Passed || e.Result == model.Inconclusive || !p.trusts(e) {
		v.failedChecks = 0
		return
	}
	if v.failedChecks++; v.failedChecks == 1 {
		v.failingSince = p.now
	}
	if v.failedChecks < checksForSilence {
		v.checkDue = p.now.Add(closePeriod)
	}
	// The fault may be this node's own, or that of all servers. A server that passes rules that out.
	for _, b := range p.where(p.routed) {
		if b.schedule.readyzBegan < v.failingSince {
			b.schedule.readyzSoon(p.now)
		}
	}
}

// passedSince reports whether a backend in use has passed a probe that began after that time.
func (p *pool) passedSince(t model.Instant) bool {
	return p.some(func(b *backend) bool {
		return p.routed(b) && b.passing() && !b.schedule.readyzOut && b.schedule.readyzBegan >= t
	})
}
