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

func (c *poolCore) evict() {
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
			if !c.reached(b.notBefore) || !c.stillFails(b, order) {
				continue
			}
			c.nextSoft = c.now.Add(softWindow)
		}
		b.eviction = eviction{emptied: true}
		order.DryRun = c.dryRun()
		c.plan.Evictions = append(c.plan.Evictions, order)
	}
}

func (c *poolCore) dryRun() bool { return c.settings.Mode != model.Evict }

// stillFails has the last word after a wait, which in a large cluster is long
// enough for a server to recover. If it does not know, it asks.
func (c *poolCore) stillFails(b *backend, order model.Eviction) bool {
	if order.Witness == b.testimony.via || c.now.Sub(b.trouble.latest) <= lastWordLasts {
		return true
	}
	if b.inFlight == 0 && b.readyzPrompted == 0 {
		b.probeNow(c.now)
	}
	return false
}

func (c *poolCore) routed(b *backend) bool {
	return slices.ContainsFunc(c.plan.Routes, func(r model.Route) bool { return slices.Contains(r.Node, b.address) })
}

// sentence returns the eviction that a backend is due for, jitter aside.
func (c *poolCore) sentence(b *backend) (model.Eviction, bool) {
	charge := b.gravest()
	if charge.row == 0 || !b.served || b.emptied || c.routed(b) || !c.reached(b.retryAt) {
		return model.Eviction{}, false
	}
	order := model.Eviction{Pool: c.pool, Backend: b.address, Force: model.Hard, Reason: charge.reason}
	if b.observed.row == silent && b.silence.proven {
		// While none works and others hang, it may only be the most overloaded of them.
		overload := c.shared.since != 0 && !c.some((*backend).passing) &&
			c.some(func(o *backend) bool { return o.last == model.Hung })
		order.Reason, order.Witness = b.observed.reason, b.silence.witness
		return order, !overload && !b.unconfirmed
	}

	// A grave charge makes an eviction hard only while its evidence is fresh. Later
	// failures may be a new server's, at the same address.
	witness := c.testimonyTo(b, charge)
	due := c.now
	if grave := charge.row == foreign && b.last == model.Foreign || charge.row == removed && witness.IsValid(); !grave {
		if c.shared.since != 0 || charge.row == silent {
			return order, false
		}
		order.Force = model.Soft
		due = max(c.ripe(b, charge.row, witness.IsValid()), c.shared.pausedUntil, c.nextSoft)
	}
	// A witness of our own is sought just in time for it to be fresh.
	if !witness.IsValid() && c.reached(due.Add(-readyzTimeout)) && c.prove(&b.trouble, b, false) {
		witness = b.trouble.witness
	}
	order.Witness = witness
	return order, c.reached(due) && witness.IsValid()
}

// ripe returns when a charge has stood long enough for a soft eviction.
func (c *poolCore) ripe(b *backend, r row, testified bool) model.Instant {
	since := c.now
	if b.trouble.open() {
		since = b.trouble.opened
	}
	switch {
	case r == unready && testified:
		return c.now
	case r == stopping || isStop(b.last):
		return since.Add(lingerForEviction)
	case b.sawError && !c.lossy():
		return since.Add(errorsForEviction)
	}
	return since.Add(hangsForEviction)
}

// testimonyTo returns the backend through which a charge came as a live report,
// if that was lately, and else an invalid address.
func (c *poolCore) testimonyTo(b *backend, charge charge) netip.AddrPort {
	if charge == b.reported && c.now.Sub(b.testimony.at) < witnessLasts+c.budget.jitter() {
		return b.testimony.via
	}
	return netip.AddrPort{}
}

func (c *poolCore) evicted(e model.Evicted) {
	// The ration is for moving clients, and none moved.
	if e.Eviction.Force == model.Soft && e.Sockets == 0 {
		c.nextSoft = 0
	}
	switch b := c.find(e.Eviction.Backend); {
	case b == nil:
	case e.Failed:
		b.eviction = eviction{retryAt: c.now.Add(evictionRetry)}
	case e.Eviction == b.paced:
		b.eviction = eviction{emptied: true}
	}
}

// reconsiderEvictions lets what was only recorded be done, once the mode allows.
func (c *poolCore) reconsiderEvictions(mode model.Mode) {
	if mode == model.Evict && c.settings.Mode != model.Evict {
		c.nextSoft = 0
		for _, b := range c.backends {
			b.eviction = eviction{}
		}
	}
}
