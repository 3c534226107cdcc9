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
// Only a sample that has just been written counts. A dead agent, or a heartbeat that is held up
// by whatever holds up the clients' writes, brings no sample, and then nothing is cut.

// requests is what a server's samples have shown.
type requests struct {
	incarnation string
	latest      model.Sample
	written     model.Instant // the latest was sent no later than this, by this node's clock
	lapses      model.Instant // by then the next sample is overdue

	endedBefore, asOf model.Instant
}

// note reports whether a sample is new, as each comes by two watches. It may have been
// delayed on both, which the time between two samples on the writer's own clock gives away.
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

// replays is the time until which a watch of the heartbeats may be delivering what it had missed.
type replays struct{ until model.Instant }

func (r *replays) watching(e model.Watching, now model.Instant) {
	if e.Source == model.SourceHeartbeat && e.Up {
		r.until = now.Add(replayLasts)
	}
}

func (p *pool) sampleHeard(e model.Reported) {
	subject := p.find(e.Report.Address)
	if subject != nil && subject.server.name == "" { // the address floats, and others claim it too
		subject = p.anyOf(e.Report.Node)
	}
	if subject == nil || e.Sample.At == 0 || !subject.server.requests.note(e, p.now) {
		return
	}
	r := &subject.server.requests
	r.lapses = p.now.Add(2*p.routineSamplePeriod() - e.Age)
	if e.Delivery == model.Listed || p.now < p.replays.until || p.catchingUp() {
		return
	}
	// At the agent's start this may lie before its clock began, where zero would mean never.
	r.endedBefore, r.asOf = cmp.Or(r.written.Add(-e.Sample.Oldest-sampleMargin), -1), p.now
	p.local.sampleHeard(p.now)
}

// evidenceOf returns what is known of the requests on a connection to a backend.
func (p *pool) evidenceOf(b *backend) model.Evidence {
	if p.mayBeBalancer(b) {
		return p.evidenceOfAll()
	}
	return b.server.requests.evidence(p.now)
}

// evidenceOfAll is for a connection that may be on any server.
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

// routineSamplePeriod grows with the cluster, as each sample goes to every node. It stays
// out of step with kubelet, so that one of any three samples finds a kubelet silent.
func (p *pool) routineSamplePeriod() time.Duration {
	growth := (time.Duration(p.budget.nodes) * samplePerNode).Truncate(kubeletPeriod)
	return min(shortestSamplePeriod+growth, longestSamplePeriod)
}

// samplePeriod is shorter at an install and within a drain's window, so that each connection has several chances.
func (p *pool) samplePeriod() time.Duration {
	if p.now.Sub(p.started) < installLasts || p.some(func(b *backend) bool { return p.now < b.server.drain.windowEnds }) {
		return max(quickSamplePeriod, time.Duration(p.budget.nodes)*quickSamplePerNode)
	}
	return p.routineSamplePeriod()
}
