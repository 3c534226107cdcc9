package decide

import (
	"cmp"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// A draining backend is healthy, so its connections can be moved at leisure, each
// when it has nothing to lose. The witness is a quorum read through a backend that
// they can go to. Whatever lapses calls it off: the drain, that backend, or the quorum.

// draining is a backend's drain.
type draining struct {
	drain        string        // the annotation
	drainLapses  model.Instant // set while its Node is gone
	drainEnds    model.Instant // of the window
	refugeSought model.Instant // since when a witness is
	paced        model.Eviction
}

// followDrains goes by the Node that has the address now. A drain is that Node's:
// it outlasts its deletion, and ends when another Node takes its place.
func (c *poolCore) followDrains() {
	if c.pool.Extra() {
		return
	}
	machines := slices.Clone(c.voices.machines[model.SourceNode])
	slices.Reverse(machines)
	for _, b := range c.backends {
		i := slices.IndexFunc(machines, func(m model.Machine) bool { return slices.Contains(m.Addresses, b.address.Addr()) })
		if i >= 0 {
			b.drain, b.drainLapses = machines[i].Drain, 0
		} else if b.drain != "" && b.drainLapses == 0 {
			b.drainLapses = c.now.Add(drainOutlastsNode)
		}
	}
}

func (c *poolCore) pace() {
	for _, b := range c.backends {
		if b.drain == "" {
			b.drainEnds = 0
		} else if b.drainEnds == 0 {
			b.drainEnds = c.now.Add(c.window())
		}
		refuges := c.refugesFrom(b)
		if b.state != model.Draining || !b.served || b.emptied || c.routed(b) || len(refuges) == 0 || !c.reached(b.retryAt) {
			b.paced, b.refugeSought = model.Eviction{}, 0
			continue
		}
		if b.paced.DryRun != c.dryRun() {
			b.paced = model.Eviction{}
		}
		if b.paced.Deadline == 0 {
			b.paced = c.pacedEviction(b, refuges)
		}
		if b.paced.Deadline != 0 {
			c.plan.Paced = append(c.plan.Paced, b.paced)
		}
	}
}

// window is the time that is left of a drain which this agent has just seen.
func (c *poolCore) window() time.Duration {
	if c.now.Sub(c.started) < firstLookWithin { // it may have begun before the agent did
		return c.settings.DrainWindow / shortWindow
	}
	return c.settings.DrainWindow
}

// refugesFrom leaves out what may be a load balancer, which would lead straight back.
func (c *poolCore) refugesFrom(from *backend) []*backend {
	return c.where(func(b *backend) bool {
		elsewhere := !sameMachine(b, from) && (b.discovered || !from.discovered)
		return c.shared.since == 0 && b.state == model.Active && b.passing() && elsewhere && b.ipv4() == from.ipv4()
	})
}

// pacedEviction returns none until it has a witness. It comes to every socket in the
// first half of the time, which leaves each some of the rest to find its moment.
// The deadline is short of the end, and differs from node to node.
func (c *poolCore) pacedEviction(b *backend, refuges []*backend) model.Eviction {
	if !c.calm() {
		b.refugeSought = 0 // a read from before may have been discarded
		return model.Eviction{}
	}
	b.refugeSought = cmp.Or(b.refugeSought, c.now)
	i := slices.IndexFunc(refuges, func(r *backend) bool { return r.readPassed && r.lastRead > b.refugeSought })
	if i < 0 {
		c.seekWitness(b, false)
		return model.Eviction{}
	}
	b.refugeSought = 0
	left := max(b.drainEnds.Sub(c.now), c.settings.DrainWindow/shortWindow)
	return model.Eviction{
		Pool: c.pool, Backend: b.address, Force: model.Paced, Reason: b.reason, Witness: refuges[i].address, DryRun: c.dryRun(),
		Spread: left / 2, Deadline: c.now.Add(left*16/20 + time.Duration(c.random.Int64N(int64(left*3/20)+1))),
	}
}
