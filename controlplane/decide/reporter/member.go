package reporter

import (
	"net/netip"
	"time"

	"github.com/apivip/apivip/controlplane/decide/failover"
	"github.com/apivip/apivip/controlplane/model"
)

// memberState is how the etcd member on this machine fares, from best to worst.
type memberState int

const (
	unseen  memberState = iota // it has never passed; a machine need not have one
	up                         // it answers a read that needs the quorum
	stalled                    // it hangs or fails
	gone                       // it refuses
)

// member is what is known of the etcd member on this machine.
type member struct {
	state memberState
	cover failover.Cover

	// While it is stalled or gone:
	downSince   model.Instant
	removed     bool // a surviving member's list lacks it
	independent bool // the apiserver goes on without it

	health, list recurring
	healthNow    bool
	listBegan    model.Instant // when the latest finished read of a survivor's list began
}

// recurring is a check that is repeated, with only one out at a time.
type recurring struct {
	out   bool
	ended model.Instant
}

// inDoubt reports whether the member's state casts doubt on the apiserver.
func (m member) inDoubt() bool {
	return m.state >= stalled && !m.independent && m.cover != failover.Standby
}

// setCover puts the apiserver in doubt again when the member that it had borrowed can no longer be used.
func (m *member) setCover(cover failover.Cover) {
	if m.cover == failover.Borrowing && cover == failover.NoCover {
		m.independent = false
	}
	m.cover = cover
}

func (m *member) checkNow() { m.healthNow = true }

func (m *member) orderChecks(t *turn, witnessed model.Instant) {
	period := etcdPeriod
	switch {
	case m.healthNow && !m.health.out:
		period, m.healthNow = 0, false
	case m.state == unseen || m.removed || m.independent:
		period = slowPeriod
	}
	m.health.order(t, model.EtcdHealth, period)

	if !m.inDoubt() || m.removed {
		return
	}
	switch {
	case m.state == gone && m.listBegan < witnessed:
		period = 0
	case t.Now.Sub(m.downSince) > removalShowsWithin:
		period = slowPeriod
	default:
		period = membershipPeriod
	}
	m.list.order(t, model.EtcdMembership, period)
}

func (r *recurring) order(t *turn, check model.Check, period time.Duration) {
	switch due := r.ended.Add(period); {
	case r.out:
	case r.ended == 0 || t.Now >= due:
		r.out = true
		t.order(netip.AddrPort{}, check, etcdTimeout)
	default:
		t.wakeAt(due)
	}
	t.Busy = t.Busy || r.out
}

func (m *member) checked(now model.Instant, e model.Probed, trusted bool) {
	if e.Probe.Check == model.EtcdMembership {
		m.list, m.listBegan = recurring{ended: now}, e.Probe.Began
		m.removed = m.removed || e.Result == model.Absent && m.state >= stalled
		return
	}
	m.health = recurring{ended: now}
	switch {
	case !trusted || e.Result == model.Inconclusive:
	case e.Result == model.Passed:
		m.becomeUp()
	case m.state != unseen:
		m.becomeDown(now, e.Result)
	}
}

func (m *member) becomeUp() { m.state, m.downSince, m.removed, m.independent = up, 0, false, false }

func (m *member) becomeDown(now model.Instant, result model.Result) {
	if m.state == up {
		m.downSince = now
		// A connection that broke just now will be refused in a moment.
		m.healthNow = m.healthNow || result == model.Failed
	}
	m.state = stalled
	if result == model.Refused {
		m.state = gone
	}
}

// apiserverRead notes a quorum read that passed while the member was down.
func (m *member) apiserverRead(began model.Instant) {
	m.independent = began.Sub(m.downSince) >= independentAfter || m.cover == failover.Borrowing
}
