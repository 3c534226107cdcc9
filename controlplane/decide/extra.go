package decide

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
)

// What sets the pool of an extra VIP apart from the apiservers.

// concerns reports whether an event is for this pool.
func (c *poolCore) concerns(event model.Event) bool {
	switch e := event.(type) {
	case model.Nominated:
		return e.Pool == c.pool
	case model.Probed:
		return e.Probe.Pool == c.pool
	case model.Evicted:
		return e.Eviction.Pool == c.pool
	case model.Machines, model.Reported, model.ServiceFound:
		return !c.pool.Extra()
	}
	return true
}

// learnFrom takes over what holds for a whole machine: that it is there, its name,
// its drain, and that it is another cluster's. An apiserver's health says nothing
// about the port beside it.
func (c *poolCore) learnFrom(apiservers *poolCore) {
	c.machines, c.here, c.budget.nodes = apiservers.backends, apiservers.here, apiservers.budget.nodes
	if c.pool.Service != "" {
		return
	}
	named := map[model.Source][]netip.AddrPort{}
	for _, b := range apiservers.backends {
		address := netip.AddrPortFrom(b.address.Addr(), c.pool.Port)
		switch {
		case b.foreign.row != 0:
		case b.discovered:
			named[model.SourceAPIServer] = append(named[model.SourceAPIServer], address)
		case b.served:
			named[model.SourceSeed] = append(named[model.SourceSeed], address)
		}
	}
	for _, source := range []model.Source{model.SourceAPIServer, model.SourceSeed} {
		c.renamed = c.renamed || !slices.Equal(c.voices.addresses[source], named[source])
		c.voices.addresses[source] = named[source]
	}
}

// inherit applies what learnFrom took.
func (c *poolCore) inherit() {
	if c.renamed {
		c.renamed = false
		c.rename()
	}
	for _, b := range c.backends {
		machine := filter(c.machines, func(m *backend) bool { return m.address.Addr() == b.address.Addr() })
		b.drain = ""
		for _, m := range machine {
			if m.node != "" {
				b.node, b.drain = m.node, m.drain
			}
		}
		// A dial cannot tell whose the address has become.
		if c.pool.TCP && len(machine) > 0 {
			b.foreign = machine[0].foreign
		}
	}
	c.drop(func(b *backend) bool {
		return c.pool.TCP && b.foreign.row != 0 && !slices.ContainsFunc(c.machines, func(m *backend) bool { return m.address.Addr() == b.address.Addr() })
	}, "it is another cluster's, and its apiserver is forgotten")
}

// place notes where a Service's pods run. One on this node answers with the cable
// pulled too, and is no witness.
func (c *poolCore) place(nodes map[netip.AddrPort]string) {
	for _, b := range c.backends {
		b.node = cmp.Or(nodes[b.address], b.node)
	}
}

// strays reports whether a Service has dropped a backend and has others. Its address
// may be another pod's by now, which would pass for it.
func (c *poolCore) strays(b *backend) bool {
	return c.pool.Service != "" && !b.listed && c.some(func(o *backend) bool { return o.listed && o.healthy() })
}

// lessStrays is for when no backend is healthy, as after a reboot: then too, those
// that the Service listed last come first.
func (c *poolCore) lessStrays(ch choice) choice {
	if listed := filter(ch.backends, func(b *backend) bool { return b.listed }); c.pool.Service != "" && len(listed) > 0 {
		ch.backends = listed
	}
	return ch
}

// borrowWitness is for when only a backend on this machine answers, which it does
// with the cable pulled too. An apiserver elsewhere shows that the cable is in.
func (c *poolCore) borrowWitness(event model.Event) {
	e, ok := event.(model.Probed)
	if !ok || !c.pool.TCP || e.Probe.Pool.Extra() || e.Probe.Check == model.Loss || e.Result != model.Passed {
		return
	}
	elsewhere := slices.ContainsFunc(c.machines, func(m *backend) bool {
		settled := m.answeringSince == 0 || c.now.Sub(m.answeringSince) >= linkSettles
		return m.address == e.Probe.Backend && !c.isHere(m) && settled
	})
	if !elsewhere || !c.some(func(b *backend) bool { return c.isHere(b) && b.passing() }) {
		return
	}
	for _, b := range c.backends {
		if b.silence.hear(e.Probe.Backend, e.Probe.Began, c.now) {
			b.dialPrompted = c.now
		}
	}
}

// forgetStrays does not wait for forgetAfter: every rollout leaves some behind.
func (c *poolCore) forgetStrays() {
	for _, b := range c.backends {
		if !c.strays(b) || !c.some((*backend).passing) {
			b.strayed = 0
		} else if b.strayed == 0 {
			b.strayed = c.now
		}
	}
	c.drop(func(b *backend) bool {
		return b.strayed != 0 && c.now.Sub(b.strayed) >= min(forgetUnprovenAfter, c.settings.ForgetAfter)
	}, "the Service has long had other endpoints")
}

func (c *poolCore) warnOfEmptyVIP() {
	i := slices.IndexFunc(c.plan.Routes, func(r model.Route) bool { return len(r.Node) == 0 })
	if c.pool.Extra() && i >= 0 && c.now.Sub(c.started) > firstLookWithin {
		c.plan.Warnings = append(c.plan.Warnings, model.Warning{
			Code:    "extra-vip-empty",
			Message: fmt.Sprintf("the VIP %s leads nowhere: no backend of %s in its address family has passed a check", c.plan.Routes[i].VIP, c.pool),
			Remedy:  "check its entry in the config, and that its servers run",
		})
	}
}
