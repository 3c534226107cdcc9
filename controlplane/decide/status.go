package decide

import (
	"fmt"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
)

// status is what users are shown of a backend: its health, and for a healthy one
// whether it is wanted.
type status struct {
	state  model.State
	reason string
	since  model.Instant
}

func (p *pool) judge() {
	for _, b := range p.backends {
		b.drain.expire(p.now)
	}
	for _, b := range p.backends {
		state, reason := p.statusOf(b)
		if s := &b.status; state != s.state {
			p.plan.Changes = append(p.plan.Changes, model.Change{Pool: p.id, Backend: b.address, From: s.state, To: state, Reason: reason})
			s.state, s.since = state, p.now
		}
		b.status.reason = reason
	}
}

func (p *pool) statusOf(b *backend) (model.State, string) {
	worst := b.health.worst()
	if b.health.state == recovering {
		worst.reason = "recovering; before: " + worst.reason
	}
	switch {
	case worst.fault == removed:
		return model.Removed, worst.reason
	case worst.fault != noFault:
		return model.Down, worst.reason
	case b.drain.on():
		return model.Draining, "its Node has the annotation " + b.drain.annotation
	}
	if reason := p.whyStandby(b); reason != "" {
		return model.Standby, reason
	}
	switch {
	case b.unauthorized():
		return model.Active, "its certificate is good, but it answers 401"
	case b.probes.last == model.Unanswered:
		return model.Active, "no answer, but no other backend answers either"
	case b.probes.failures.Failing():
		return model.Active, "one failure: " + b.probes.detail
	}
	return model.Active, p.kind.passes
}

func (p *pool) whyStandby(b *backend) string {
	switch {
	case b.health.state == untested && b.probes.detail != "":
		return "not admitted yet: " + b.probes.detail
	case b.health.state == untested:
		return "not admitted yet"
	case !b.origin.discovered && p.some(func(o *backend) bool { return o.origin.discovered && o.healthy() && !o.drain.on() }):
		return "named only by a seed, so it may be a load balancer"
	case p.dropped(b):
		return "the Service no longer lists it"
	}
	// A machine gets one share of the traffic in each family.
	if i := slices.IndexFunc(p.backends, func(o *backend) bool {
		twins := sameMachine(o, b) && o.ipv4() == b.ipv4() && o.healthy()
		return twins && !b.listed() && (o.listed() || o.address.Compare(b.address) < 0)
	}); i >= 0 {
		return fmt.Sprintf("the same machine as %s", p.backends[i].address)
	}
	return ""
}
