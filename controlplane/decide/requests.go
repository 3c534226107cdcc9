package decide

import (
	"cmp"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// TCP cannot show that a request is open, as watch events look like answers. So the agent
// beside each server puts the age of its oldest request in the heartbeat. A connection that
// has sent nothing since before that request arrived has none open.
//
// Only a sample that has just been written counts. If the agent is dead, or its heartbeat is held
// up along with the clients' writes, no sample arrives and nothing is cut.

// requests is what a server's samples have shown.
type requests struct {
	incarnation string
	latest      model.Sample
	written     model.Instant // the latest sample was sent no later than this, by this node's clock
	lapses      model.Instant // by then the next sample is overdue

	endedBefore, asOf model.Instant
}

// note reports whether a sample is new, as each one arrives by two watches. Both may have delayed it.
// The time between two samples on the writer's own clock reveals such a delay.
func (r *requests) note(e model.Reported, now model.Instant) (news bool) {
	written := now
	if e.Report.Incarnation == r.incarnation {
		since := e.Sample.At.Sub(r.latest.At)
		if since <= 0 {
			return false
		}
		written = min(now, r.written.Add(since+since/clockTolerance))
	}
	r.incarnation, r.latest, r.written = e.Report.Incarnation, e.Sample, written
	return true
}

func (r *requests) evidence(now model.Instant) model.Evidence {
	return model.Evidence{Sampled: now < r.lapses, EndedBefore: r.endedBefore, AsOf: r.asOf, Quick: r.latest.Oldest < slowRequest}
}

// sampleHeard reports whether the heartbeat has a sample that is new evidence.
func (c *cluster) sampleHeard(e model.Reported) bool {
	p := c.pool
	subject := p.find(e.Report.Address)
	if subject != nil && subject.server.name == "" { // the address floats, and others claim it too
		subject = p.anyOf(e.Report.Node)
	}
	if subject == nil || e.Sample.At == 0 {
		return false
	}
	r := &subject.server.requests
	// Without an earlier sample by the same clock, a delay cannot be seen.
	first := e.Report.Incarnation != r.incarnation
	news := r.note(e, p.now)
	if !news {
		return false
	}
	r.lapses = p.now.Add(2*p.routineSamplePeriod() - e.Age)
	if first || e.Delivery == model.Listed || p.now < c.replayUntil || p.catchingUp() {
		return false
	}
	// At the agent's start this may lie before its clock began, where zero would mean never.
	r.endedBefore, r.asOf = cmp.Or(r.written.Add(-e.Sample.Oldest-sampleMargin), -1), p.now
	return true
}

// evidenceOf returns what is known of the requests on a connection to a backend.
func (p *pool) evidenceOf(b *backend) model.Evidence {
	if p.mayBeBalancer(b) {
		return p.evidenceOfAll()
	}
	return b.server.requests.evidence(p.now)
}

// evidenceOfAll combines the evidence of all servers, for a connection that may be on any of them.
func (p *pool) evidenceOfAll() (all model.Evidence) {
	servers := p.where(func(b *backend) bool { return (b.listed() || b.healthy()) && !p.mayBeBalancer(b) })
	for i, b := range servers {
		one := b.server.requests.evidence(p.now)
		if i == 0 {
			all = one
		}
		all.Sampled, all.Quick, all.AsOf = all.Sampled && one.Sampled, all.Quick && one.Quick, max(all.AsOf, one.AsOf)
		if one.EndedBefore == 0 || all.EndedBefore != 0 && one.EndedBefore < all.EndedBefore {
			all.EndedBefore = one.EndedBefore
		}
	}
	return all
}

// routineSamplePeriod grows with the cluster, as each sample goes to every node. It stays out of step with
// kubelet's Lease renewals, so that one of any three samples finds a kubelet idle.
func (p *pool) routineSamplePeriod() time.Duration {
	growth := (time.Duration(p.budget.Nodes()) * samplePerNode).Truncate(kubeletPeriod)
	return min(shortestSamplePeriod+growth, longestSamplePeriod)
}

// samplePeriod is shorter at an install and within a drain's window, so that each connection has several chances.
func (p *pool) samplePeriod() time.Duration {
	if p.now.Sub(p.started) < installLasts || p.some(func(b *backend) bool { return p.now < b.server.drain.windowEnds }) {
		return max(quickSamplePeriod, time.Duration(p.budget.Nodes())*quickSamplePerNode)
	}
	return p.routineSamplePeriod()
}
