package decide

import (
	"fmt"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
)

// row is a kind of charge. The lower, the graver, and the gravest decides.
type row int

const (
	foreign  row = iota + 1 // another cluster's certificate
	removed                 // its own agent says that its etcd member is gone
	silent                  // no answer to dials, while another backend answers
	stopping                // refuses, or says that it is shutting down
	unready                 // its own agent says that it cannot reach etcd
	failing                 // connects, but probes fail or hang
)

func (c *poolCore) judge() {
	for _, b := range c.backends {
		if b.drainLapses != 0 && c.now >= b.drainLapses {
			b.drain, b.drainLapses = "", 0
		}
	}
	for _, b := range c.backends {
		state, reason := c.verdict(b)
		if state != b.state {
			c.plan.Changes = append(c.plan.Changes, model.Change{Pool: c.pool, Backend: b.address, From: b.state, To: state, Reason: reason})
			b.since = c.now
		}
		b.state, b.reason = state, reason
	}
}

func (c *poolCore) verdict(b *backend) (model.State, string) {
	if charge := b.gravest(); charge.row != 0 {
		if b.passes > 0 {
			charge.reason = "recovering; before: " + charge.reason
		}
		if charge.row == removed {
			return model.Removed, charge.reason
		}
		return model.Down, charge.reason
	}
	switch {
	case b.drain != "":
		return model.Draining, "its Node has the annotation " + b.drain
	case !b.admitted && b.lastDetail != "":
		return model.Standby, "not admitted yet: " + b.lastDetail
	case !b.admitted:
		return model.Standby, "not admitted yet"
	case !b.discovered && c.some(func(o *backend) bool { return o.discovered && o.healthy() && o.drain == "" }):
		return model.Standby, "named only by a seed, so it may be a load balancer"
	}
	if c.strays(b) {
		return model.Standby, "the Service no longer lists it"
	}
	if twin := c.preferredTwin(b); twin != nil {
		return model.Standby, fmt.Sprintf("the same machine as %s", twin.address)
	}
	switch {
	case b.last == model.Unauthorized:
		return model.Active, "its certificate is good, but it answers 401"
	case b.last == model.Unanswered:
		return model.Active, "no answer, but no other backend answers either"
	case b.trouble.open():
		return model.Active, "one failure: " + b.lastDetail
	case c.pool.TCP:
		return model.Active, "takes connections"
	}
	return model.Active, "passes /readyz"
}

// preferredTwin returns another address of the same machine and family that
// serves in this one's place. A machine gets one share of the traffic.
func (c *poolCore) preferredTwin(b *backend) *backend {
	i := slices.IndexFunc(c.backends, func(o *backend) bool {
		twins := sameMachine(o, b) && o.ipv4() == b.ipv4() && o.healthy()
		return twins && !b.listed && (o.listed || o.address.Compare(b.address) < 0)
	})
	if i < 0 {
		return nil
	}
	return c.backends[i]
}
