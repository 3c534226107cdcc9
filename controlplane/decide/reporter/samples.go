package reporter

import "github.com/apivip/apivip/controlplane/model"

// samples looks at the local apiserver's requests in flight. Each sample renews the heartbeat,
// and tells every node which of its connections can be cut without failing a request.
type samples struct {
	latest    model.Sample
	began     model.Instant // when the last attempt began
	out       bool
	peerHeard model.Instant
	forbidden bool
}

// order asks for a sample in step with the other servers. A connection through a load balancer may be on
// any of them, so it needs all their samples within one pause between its requests.
func (s *samples) order(t *turn) {
	due := s.began.Add(t.SamplePeriod)
	switch {
	case s.out:
	case s.began == 0 || t.Now >= due || s.peerHeard.Sub(s.began) > t.SamplePeriod/2:
		s.began, s.out = t.Now, true
		t.order(t.Local.Address, model.Requests, sampleTimeout)
	default:
		t.wakeAt(due)
	}
}

// Sampled takes the result of a look at the requests in flight.
func (r *Reporter) Sampled(e model.Probed) {
	s := &r.samples
	s.out, s.forbidden = false, e.Result == model.Forbidden
	if e.Result == model.Passed {
		s.latest = model.Sample{At: e.Probe.Began, Oldest: e.Oldest}
	}
}

// SampleHeard notes that a heartbeat has just brought a sample.
func (r *Reporter) SampleHeard(now model.Instant) { r.samples.peerHeard = now }

// SamplingForbidden reports whether the agent lacks the right to list the requests.
func (r *Reporter) SamplingForbidden() bool { return r.samples.forbidden }
