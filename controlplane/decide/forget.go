package decide

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// countAbsence counts only time in which another backend was healthy. A node
// that is cut off for a week comes back with all that it knew.
func (c *poolCore) countAbsence(elapsed time.Duration) {
	if !c.some((*backend).passing) {
		return
	}
	for _, b := range c.backends {
		if b.unreachable() || b.last == model.Foreign {
			b.absentFor += elapsed
		}
	}
}

func (c *poolCore) forget() {
	c.forgetStrays()
	after := c.settings.ForgetAfter
	if c.now.Sub(c.started) < min(after, sourcesSpeakWithin) || !c.some((*backend).passing) {
		return
	}
	c.drop(func(b *backend) bool {
		expired := b.absentFor >= after || !b.served && b.absentFor >= forgetUnprovenAfter
		return expired && len(b.sources) == 0
	}, "no source names it, and it has long been unreachable")
}

func (c *poolCore) drop(match func(*backend) bool, reason string) {
	c.backends = slices.DeleteFunc(c.backends, func(b *backend) bool {
		if !match(b) {
			return false
		}
		if b.state != "" {
			c.plan.Changes = append(c.plan.Changes, model.Change{Pool: c.pool, Backend: b.address, From: b.state, Reason: reason})
		}
		return true
	})
}

// meant returns a test for the backends that an order is about.
func meant(order model.Forget) func(*backend) bool {
	return func(b *backend) bool {
		return b.address == order.Backend || order.Backend == netip.AddrPortFrom(b.address.Addr(), 0)
	}
}

// obey also takes the backends out of the identity Leases' last word. Those outlive
// their servers by an hour, and the operator knows better.
func (c *poolCore) obey(order model.Forget) {
	const identity = model.SourceIdentity
	for _, b := range c.where(meant(order)) {
		c.voices.addresses[identity] = slices.DeleteFunc(slices.Clone(c.voices.addresses[identity]), func(a netip.AddrPort) bool { return a == b.address })
		c.voices.machines[identity] = slices.DeleteFunc(slices.Clone(c.voices.machines[identity]), func(m model.Machine) bool {
			return slices.Contains(m.Addresses, b.address.Addr())
		})
	}
	c.drop(meant(order), "the operator asked for it")
}

// objection says why an order to forget should not be obeyed, or nothing.
func (c *Core) objection(order model.Forget) string {
	withAPIServer, found := c.apiservers.some(meant(order)), false
	for _, p := range c.all() {
		for _, b := range p.where(meant(order)) {
			found = true
			goesWithAPIServer := withAPIServer && p.pool.Extra() && p.pool.Service == ""
			naming := slices.DeleteFunc(slices.Clone(b.sources), func(s model.Source) bool { return s == model.SourceIdentity && !b.passing() })
			if len(naming) > 0 && !goesWithAPIServer {
				return fmt.Sprintf("%s would come straight back, as these sources name it: %v; take it out of those first", b.address, naming)
			}
			asGood := func(o *backend) bool {
				return !meant(order)(o) && o.ipv4() == b.ipv4() && o.tier() <= max(b.tier(), tierSpare)
			}
			if b.paced.Deadline != 0 {
				return fmt.Sprintf("%s is being drained; wait until its connections have moved", b.address)
			}
			if p.routed(b) && (b.tier() == tierNever || !p.some(asGood)) {
				return fmt.Sprintf("%s is the best backend that %s has left", b.address, p.pool)
			}
		}
	}
	if !found {
		return "no backend has that address; `apivip status` lists them"
	}
	return ""
}
