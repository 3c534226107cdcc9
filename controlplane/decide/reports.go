package decide

import (
	"fmt"
	"net/netip"

	"github.com/apivip/apivip/controlplane/model"
)

// reporters puts in order the heartbeats of each Node, which come by two watches that may lag.
type reporters map[string]*reportOrder

func (r reporters) of(node string) *reportOrder {
	if r[node] == nil {
		r[node] = new(reportOrder)
	}
	return r[node]
}

type reportOrder struct {
	incarnation string
	sequence    uint64 // the highest seen
	applied     uint64 // the highest that came live

	retired   string // the incarnation before
	retiredAt model.Instant
}

// admit notes a report, unless a later one has been seen.
func (o *reportOrder) admit(e model.Reported, now model.Instant) (current bool) {
	r := e.Report
	switch {
	case r.Incarnation == o.incarnation:
	case o.incarnation == "":
		o.incarnation = r.Incarnation
	case e.Delivery == model.Listed:
		return true // of unknown age, so it displaces nothing; nor is it evidence
	case r.Incarnation == o.retired && now.Sub(o.retiredAt) < model.HeartbeatPeriod:
		return false // a lagging watch is still delivering the run before
	default:
		*o = reportOrder{incarnation: r.Incarnation, retired: o.incarnation, retiredAt: now}
	}
	o.sequence = max(o.sequence, r.Sequence)
	return r.Sequence == o.sequence
}

// report is what the agent beside a backend has said of it.
type report struct {
	readyAt model.Instant // when it last said "ready"

	// A bad report that comes live through another backend brings its own witness: that
	// backend had a quorum after the report was written.
	witness     netip.AddrPort
	witnessedAt model.Instant
}

func (r *report) saysReady(now model.Instant) bool {
	return r.readyAt != 0 && now.Sub(r.readyAt) < model.HeartbeatPeriod*5/2
}

// witnessSince is invalid unless there is one that is later than this.
func (r *report) witnessSince(t model.Instant) netip.AddrPort {
	if r.witnessedAt <= t {
		return netip.AddrPort{}
	}
	return r.witness
}

func (r *report) dismissWitness() { r.witness, r.witnessedAt = netip.AddrPort{}, 0 }

func (p *pool) reported(e model.Reported) {
	r := e.Report
	subject := p.find(r.Address)
	if subject == nil {
		return
	}
	order := p.reporters.of(r.Node)
	if !order.admit(e, p.now) {
		return
	}

	live := e.Delivery == model.Changed && !p.catchingUp()
	news := live && r.Sequence > order.applied
	if live {
		order.applied = r.Sequence
		subject.origin.placeOn(r.Node)
	}
	// The report is of a server, which may have an address in each family.
	for _, b := range p.where(func(b *backend) bool { return sameMachine(b, subject) && b.address.Port() == r.Address.Port() }) {
		switch {
		case r.Health == model.Ready:
			p.reportedReady(b, e.Delivery)
		case live:
			p.reportedBad(b, e, news)
		default:
			if b.report.readyAt = 0; b.healthy() {
				b.schedule.readyzSoon(p.now)
			}
		}
	}
}

// reportedReady calls off an eviction, but only probes readmit.
func (p *pool) reportedReady(b *backend, delivery model.Delivery) {
	b.report.dismissWitness()
	if delivery != model.Listed {
		b.report.readyAt = p.now
	}
	if b.unreachable() {
		b.schedule.dialAt(p.now)
	}
}

// reportedBad takes a live report. If it is no news, it is the other watch's copy, which
// can at most bring the witness that the first one lacked.
func (p *pool) reportedBad(b *backend, e model.Reported, news bool) {
	if news {
		b.report.readyAt = 0
		b.report.dismissWitness()
		b.health.set(byReport, conditionOf(e.Report), p.now)
	}
	via := p.find(e.Via)
	stands := b.health.state == failed && b.health.fault(byReport) != noFault && p.now.Sub(b.health.setAt) < witnessLasts
	if stands && via != nil && !sameMachine(via, b) && !b.report.witness.IsValid() {
		b.report.witness, b.report.witnessedAt = e.Via, p.now
	}
}

func conditionOf(r model.Report) condition {
	switch {
	case r.Health == model.MemberRemoved:
		return condition{removed, fmt.Sprintf("the agent on %s says that its etcd member was removed", r.Node)}
	case r.Cause == model.CauseStopping:
		return condition{stopping, fmt.Sprintf("the agent on %s says that it is stopping", r.Node)}
	}
	return condition{unready, fmt.Sprintf("the agent on %s says that it is unready: %s", r.Node, r.Cause)}
}
