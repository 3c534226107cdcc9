package decide

import (
	"cmp"
	"fmt"
	"net/netip"
	"time"

	"github.com/apivip/apivip/controlplane/decide/eviction"
	"github.com/apivip/apivip/controlplane/model"
)

// countAbsence counts only time in which another backend was healthy. A node that is
// cut off for a week comes back with all that it knew.
func (p *pool) countAbsence(elapsed time.Duration) {
	if !p.some((*backend).passing) {
		return
	}
	for _, b := range p.where((*backend).outOfReach) {
		b.origin.absentFor += elapsed
	}
}

func (p *pool) forget() {
	after := p.settings.ForgetAfter
	// A pod that its Service has dropped is forgotten sooner, as every rollout leaves some behind.
	for _, b := range p.backends {
		b.origin.droppedSince = cmp.Or(b.origin.droppedSince, p.now)
		if !p.dropped(b) || !p.some((*backend).passing) {
			b.origin.droppedSince = 0
		}
	}
	p.drop(func(b *backend) bool {
		return b.origin.droppedSince != 0 && p.now.Sub(b.origin.droppedSince) >= min(teardownLasts, after)
	}, "the Service has long had other endpoints")

	// After a start, the sources get time to answer.
	if p.now.Sub(p.started) < min(after, teardownLasts) || !p.some((*backend).passing) {
		return
	}
	p.drop(func(b *backend) bool {
		// An address that never served is not worth a day's probes.
		expired := b.origin.absentFor >= after || !b.served() && b.origin.absentFor >= teardownLasts
		return expired && len(b.origin.sources) == 0
	}, "no source names it, and it has long been unreachable")
}

// meant returns a test for the backends that the operator's request is about.
func meant(request model.Forget) func(*backend) bool {
	return func(b *backend) bool {
		return b.address == request.Backend || request.Backend == netip.AddrPortFrom(b.address.Addr(), 0)
	}
}

// whyNotForget returns the reason to refuse a request, or an empty string.
func (c *Core) whyNotForget(request model.Forget) string {
	withAPIServer, found := c.apiservers.some(meant(request)), false
	for _, p := range c.pools() {
		routes := routes(filter(c.routes, func(r model.Route) bool { return r.Pool == p.number }))
		for _, b := range p.where(meant(request)) {
			found = true
			naming := filter(b.origin.sources, func(s model.Source) bool { return s != model.SourceIdentity || b.passing() })
			asGood := func(o *backend) bool {
				return !meant(request)(o) && o.ipv4() == b.ipv4() && o.tier() <= max(b.tier(), tierSpare)
			}
			switch goesWithAPIServer := withAPIServer && p != c.apiservers && !p.pods; {
			case len(naming) > 0 && !goesWithAPIServer:
				return fmt.Sprintf("%s would come straight back, as these sources name it: %v; take it out of those first", b.address, naming)
			case b.eviction.State() == eviction.Pacing:
				return fmt.Sprintf("%s is being drained; wait until its connections have moved", b.address)
			case routes.have(b) && (b.tier() == tierNever || !p.some(asGood)):
				return fmt.Sprintf("%s is the best backend that %s has left", b.address, p.id)
			}
		}
	}
	if !found {
		return "no backend has that address; `apivip status` lists them"
	}
	return ""
}

// dropped reports whether a Service no longer lists a backend, and has other healthy ones. The
// address may belong to an unrelated pod by now, which would pass the same check.
func (p *pool) dropped(b *backend) bool {
	return p.pods && !b.listed() && p.some(func(o *backend) bool { return o.listed() && o.healthy() })
}
