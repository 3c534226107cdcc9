package decide

import (
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// A draining backend is healthy, so its connections can be moved at leisure, each
// when it has nothing to lose. The witness is the backend that they can go to.
// Whatever lapses calls it off: the drain, that backend, or the quorum.

// draining is a backend's drain.
type draining struct {
	drain       string        // the annotation
	drainLapses model.Instant // set while its Node is gone
	drainEnds   model.Instant // of the window
	paced       model.Eviction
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
		refuge := c.refugeFrom(b)
		if b.state != model.Draining || !b.served || b.emptied || c.routed(b) || refuge == nil || !c.reached(b.retryAt) {
			b.paced = model.Eviction{}
			continue
		}
		if dry := c.settings.Mode != model.Evict; b.paced.Deadline == 0 || b.paced.DryRun != dry {
			b.paced = c.pacedEviction(b, refuge, dry)
		}
		c.plan.Paced = append(c.plan.Paced, b.paced)
	}
}

// window is the time that is left of a drain which this agent has just seen.
func (c *poolCore) window() time.Duration {
	if c.now.Sub(c.started) < firstLookWithin { // it may have begun before the agent did
		return c.settings.DrainWindow / 3
	}
	return c.settings.DrainWindow
}

func (c *poolCore) refugeFrom(from *backend) *backend {
	i := slices.IndexFunc(c.backends, func(b *backend) bool {
		return b.state == model.Active && b.passing() && !sameMachine(b, from) && b.ipv4() == from.ipv4()
	})
	if i < 0 || c.shared.since != 0 {
		return nil
	}
	return c.backends[i]
}

// pacedEviction comes to every socket in the first half of the time, which leaves
// each some of the rest to find its moment. The deadline is short of the end, and
// differs from node to node.
func (c *poolCore) pacedEviction(b, refuge *backend, dry bool) model.Eviction {
	left := max(b.drainEnds.Sub(c.now), min(leastDrain, c.settings.DrainWindow))
	return model.Eviction{
		Pool: c.pool, Backend: b.address, Force: model.Paced, Reason: b.reason, Witness: refuge.address, DryRun: dry,
		Spread: left / 2, Deadline: c.now.Add(left*16/20 + time.Duration(c.random.Int64N(int64(left*3/20)+1))),
	}
}
