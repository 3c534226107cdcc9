package moves

import (
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/decide/witness"
	"github.com/apivip/apivip/controlplane/model"
)

// A daemon's early connection was made before its VIP was steered, as happens at an install or a
// boot. It is moved when it is known to be idle, in passes that come further and further apart.
// Until then it depends on the load balancer that it dialled. That balancer is therefore checked
// often, and if it stops answering, the connection is cut whether it is idle or not.

const (
	longestRetry = 10 * time.Minute

	balancerPeriod  = 2 * time.Second
	balancerRetry   = time.Second
	balancerTimeout = 2500 * time.Millisecond
	// One failure is not enough, as a balancer may pick a bad server now and then, or be reloading.
	checksForSilence = 3
	// After a cut, the balancer is not checked for this long.
	pauseAfterCut = 10 * time.Second
)

// earlyVIP is a VIP that has early connections.
type earlyVIP struct {
	address netip.AddrPort
	due     model.Instant // when the next pass may begin
	passes  int
	order   model.MoveOrder // zero unless a pass is under way

	balancer balancerTest
}

// balancerTest finds a balancer silent if it fails several checks in a row, and a server has
// passed a probe between the first and the last. That rules out a fault of this node or of all servers.
type balancerTest struct {
	witness.Test
	out bool // a check is under way
	due model.Instant
}

func (m *Mover) findEarly(address netip.AddrPort) *earlyVIP {
	if i := slices.IndexFunc(m.early, func(v *earlyVIP) bool { return v.address == address }); i >= 0 {
		return m.early[i]
	}
	return nil
}

// FoundEarly takes the whole list of the VIPs that have early connections, and reports whether one of them is new.
func (m *Mover) FoundEarly(vips []netip.AddrPort, now model.Instant) (news bool) {
	m.early = slices.DeleteFunc(m.early, func(v *earlyVIP) bool { return !slices.Contains(vips, v.address) })
	for _, address := range vips {
		if m.findEarly(address) == nil {
			m.early = append(m.early, &earlyVIP{address: address, due: now})
			news = true
		}
	}
	return news
}

func (m *Mover) earlyMoved(e model.Moved, now model.Instant) {
	switch v := m.findEarly(e.Order.VIP); {
	case v == nil || v.order != e.Order:
	case e.Finished:
		m.early = slices.DeleteFunc(m.early, func(other *earlyVIP) bool { return other == v })
	default:
		v.order = model.MoveOrder{}
		v.due = now.Add(min(time.Second+time.Duration(v.passes)*retryStep, longestRetry))
		v.passes++
	}
}

// advance brings the order up to date. It returns the check of the load balancer, if one begins now.
func (v *earlyVIP) advance(s *View) (probes []model.Probe) {
	i := slices.IndexFunc(s.Routes, func(r model.Route) bool { return r.VIP == v.address && len(r.Node) > 0 })
	if i < 0 || s.DryRun || s.Blind {
		v.order, v.balancer, v.due = model.MoveOrder{}, balancerTest{}, max(v.due, s.Now)
		return nil
	}
	if s.Routes[i].Kind == model.AdoptedVIP {
		probes = v.checkBalancer(s)
	}
	switch {
	case v.order.Purpose == model.Unstick:
	case v.balancer.Proven() && v.balancer.Failures() >= checksForSilence && s.Calm:
		v.balancer = balancerTest{due: s.Now.Add(pauseAfterCut)}
		v.order = model.MoveOrder{Purpose: model.Unstick, VIP: v.address, Deadline: s.Now}
	case !s.Steady:
		v.order, v.due = model.MoveOrder{}, max(v.due, s.Now)
	case v.order.Purpose == "" && s.Recheck(v.due):
		v.order = s.beginPass(model.Protect, v.address)
	}
	return probes
}

func (v *earlyVIP) checkBalancer(s *View) []model.Probe {
	t := &v.balancer
	s.WakeAt(t.due)
	i := slices.IndexFunc(s.Adoptions, func(a model.Adoption) bool { return a.Address == v.address })
	if i < 0 || t.out || s.Now < t.due {
		return nil
	}
	t.out = true
	if s.PassedSince(t.FirstFailure()) {
		t.Offer(netip.AddrPort{}, s.Now, s.Now) // which server it was does not matter
	} else {
		t.Dismiss()
	}
	return []model.Probe{{Backend: v.address, Name: s.Adoptions[i].Name, Check: model.Balancer, Began: s.Now, Timeout: balancerTimeout}}
}

// BalancerChecked takes the end of a probe of a load balancer. It returns since when that balancer
// has been failing, or zero. A backend has to pass after that time in order to be the witness.
func (m *Mover) BalancerChecked(e model.Probed, trusted bool, gap time.Duration, now model.Instant) (failingSince model.Instant) {
	v := m.findEarly(e.Probe.Backend)
	if v == nil {
		return 0
	}
	t := &v.balancer
	t.out, t.due = false, now.Add(max(balancerPeriod, gap))
	if e.Result == model.Passed || e.Result == model.Inconclusive || !trusted {
		t.Test = witness.Test{}
		return 0
	}
	t.Fail(e.Probe.Began, now)
	if t.Failures() < checksForSilence {
		t.due = now.Add(balancerRetry)
	}
	return t.FirstFailure()
}
