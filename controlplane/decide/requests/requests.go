// Package requests works out which of a server's requests have ended.
//
// TCP cannot show that a request is open, as watch events look like answers. So the agent
// beside each server puts the age of its oldest request in the heartbeat. A connection that
// has sent nothing since before that request arrived has none open.
//
// Only a sample that has just been written counts. If the agent is dead, or its heartbeat is held
// up along with the clients' writes, no sample arrives and nothing is cut.
package requests

import (
	"cmp"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

const (
	// kubelet renews its Lease this often.
	kubeletPeriod = 10 * time.Second
	// These two are 3 s out of step with kubelet. Even the longer one is shorter than the heartbeat's period.
	shortestPeriod = 13 * time.Second
	longestPeriod  = 53 * time.Second

	// This allows for the heartbeat's write, its way to this node, and a request's way to the server.
	margin = model.HeartbeatWriteTimeout + time.Second
	// Two machines' clocks are taken to run apart by one part in this many at most.
	clockTolerance = 20
	slowRequest    = time.Second
)

// Period is the usual time between samples. It grows with the cluster, as each sample goes to every node.
// It stays out of step with kubelet's Lease renewals, so that one of any three samples finds a kubelet idle.
func Period(nodes int) time.Duration {
	growth := (time.Duration(nodes) * 12 * time.Millisecond).Truncate(kubeletPeriod)
	return min(shortestPeriod+growth, longestPeriod)
}

// QuickPeriod is the time between samples while many connections wait for them.
func QuickPeriod(nodes int) time.Duration {
	return max(3*time.Second, time.Duration(nodes)*1400*time.Microsecond)
}

// Samples is what one server's samples have shown.
type Samples struct {
	incarnation string
	latest      model.Sample
	written     model.Instant // the latest sample was sent no later than this, by this node's clock
	lapses      model.Instant // by then the next sample is overdue

	endedBefore, asOf model.Instant
}

// Take notes a heartbeat's sample, and reports whether it is new evidence. Each sample arrives by two watches, and
// both may have delayed it. The time between two samples on the writer's own clock reveals such a delay.
// A sample that is known to be delayed is no evidence.
func (s *Samples) Take(e model.Reported, delayed bool, nodes int, now model.Instant) (news bool) {
	first, written := e.Report.Incarnation != s.incarnation, now
	if !first {
		since := e.Sample.At.Sub(s.latest.At)
		if since <= 0 {
			return false
		}
		written = min(now, s.written.Add(since+since/clockTolerance))
	}
	s.incarnation, s.latest, s.written, s.lapses = e.Report.Incarnation, e.Sample, written, now.Add(2*Period(nodes)-e.Age)
	if first || delayed { // without an earlier sample by the same clock, a delay cannot be seen
		return false
	}
	// At the agent's start this may lie before its clock began, where zero would mean never.
	s.endedBefore, s.asOf = cmp.Or(written.Add(-e.Sample.Oldest-margin), -1), now
	return true
}

// Evidence returns what is known at present.
func (s *Samples) Evidence(now model.Instant) model.Evidence {
	return model.Evidence{Sampled: now < s.lapses, EndedBefore: s.endedBefore, AsOf: s.asOf, Quick: s.latest.Oldest < slowRequest}
}
