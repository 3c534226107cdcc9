package decide

import (
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// An eviction resets the live connections to a backend, so it takes all of:
//
//   - a charge that calls for one, and has stood long enough;
//   - the backend out of every route, so that the redial goes elsewhere;
//   - a witness;
//   - if it is soft: no shared failure lately, none other in the last minute,
//     and a random wait, so that the nodes do not all move at once.
//
// All of it is checked anew at each step, so whatever lapses calls it off.

// eviction is how far a backend's eviction has come.
type eviction struct {
	emptied   bool          // no socket can have reached it since the last one
	notBefore model.Instant // the end of the random wait; zero before it is drawn
	retryAt   model.Instant
}

func (c *Core) evict() {
	for _, b := range c.backends {
		if c.routed(b) {
			b.eviction = eviction{}
		}
		order, ok := c.sentence(b)
		if !ok {
			b.notBefore = 0
			continue
		}
		if order.Force == model.Soft {
			if b.notBefore == 0 {
				b.notBefore = c.now.Add(time.Duration(c.random.Int64N(int64(c.budget.jitter()))))
			}
			if !c.reached(b.notBefore) {
				continue
			}
			c.nextSoft = c.now.Add(softWindow)
		}
		b.eviction = eviction{emptied: true}
		order.DryRun = c.settings.Mode != model.Evict
		c.plan.Evictions = append(c.plan.Evictions, order)
	}
}

func (c *Core) routed(b *backend) bool {
	return slices.ContainsFunc(c.plan.Routes, func(r model.Route) bool { return slices.Contains(r.Node, b.address) })
}

// sentence returns the eviction that a backend is due for, jitter aside.
func (c *Core) sentence(b *backend) (model.Eviction, bool) {
	charge := b.gravest()
	if charge.row == 0 || !b.served || b.emptied || c.routed(b) || !c.reached(b.retryAt) {
		return model.Eviction{}, false
	}
	order := model.Eviction{Backend: b.address, Force: model.Hard, Reason: charge.reason}
	if b.observed.row == silent && b.silence.proven {
		order.Reason, order.Witness = b.observed.reason, b.silence.witness
		return order, true
	}

	due := c.now
	if charge.row > silent {
		if c.shared.since != 0 {
			return order, false
		}
		order.Force = model.Soft
		due = max(c.ripe(b, charge.row), c.shared.pausedUntil, c.nextSoft)
	}
	// The witness is sought just in time for it to be fresh.
	if charge.row == silent || !c.reached(due.Add(-readyzTimeout)) {
		return order, false
	}
	order.Witness = c.witness(b, charge)
	return order, c.reached(due) && order.Witness.IsValid()
}

// ripe returns when a charge has stood long enough for a soft eviction.
func (c *Core) ripe(b *backend, r row) model.Instant {
	since := c.now
	if b.trouble.open() {
		since = b.trouble.opened
	}
	switch {
	case r == unready:
		return c.now
	case r == stopping:
		return since.Add(lingerForEviction)
	case b.sawError:
		return since.Add(errorsForEviction)
	}
	return since.Add(hangsForEviction)
}

// witness returns the witness to a charge, or an invalid address while there is none.
func (c *Core) witness(b *backend, charge charge) netip.AddrPort {
	if charge == b.reported && b.testimony.via.IsValid() && c.fresh(b.testimony.at) {
		return b.testimony.via
	}
	if c.prove(&b.trouble, b, false) {
		return b.trouble.witness
	}
	return netip.AddrPort{}
}

func (c *Core) evicted(e model.Evicted) {
	// The ration is for moving clients, and none moved.
	if e.Eviction.Force == model.Soft && e.Sockets == 0 {
		c.nextSoft = 0
	}
	if b := c.find(e.Eviction.Backend); b != nil && e.Failed {
		b.eviction = eviction{retryAt: c.now.Add(evictionRetry)}
	}
}

// reconsiderEvictions lets what was only recorded be done, once the mode allows.
func (c *Core) reconsiderEvictions(mode model.Mode) {
	if mode == model.Evict && c.settings.Mode != model.Evict {
		c.nextSoft = 0
		for _, b := range c.backends {
			b.eviction = eviction{}
		}
	}
}
