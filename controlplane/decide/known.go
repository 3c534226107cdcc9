package decide

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// voices holds the latest word of each source. A source can add to the known
// set, but nothing that it says takes away from it: only forget does.
type voices struct {
	addresses map[model.Source][]netip.AddrPort
	machines  map[model.Source][]model.Machine
	service   []netip.AddrPort
	overflow  int // addresses named but not taken, for lack of room
}

func newVoices() voices {
	return voices{addresses: map[model.Source][]netip.AddrPort{}, machines: map[model.Source][]model.Machine{}}
}

// standing is how a backend comes to be known.
type standing struct {
	sources    []model.Source // those that name it now
	node       string
	discovered bool // some source other than a seed has named it, now or before
	listed     bool // by the EndpointSlice
	served     bool // it is one of the last-known-good
	absentFor  time.Duration
	strayed    model.Instant // since when its Service has done without it
}

func (s *standing) allSources() []model.Source {
	sources := slices.Clone(s.sources)
	if s.served {
		sources = append(sources, model.SourceState)
	}
	return sources
}

// rename works out anew who names which backend.
func (c *poolCore) rename() {
	c.drop(func(b *backend) bool { return !c.mayServe(b.address, b.discovered) }, "it is a VIP")
	c.voices.overflow = 0
	for _, b := range c.backends {
		b.sources = nil
	}

	for _, source := range []model.Source{model.SourceSeed, model.SourceEndpoints, model.SourceHeartbeat, model.SourceIdentity, model.SourceAPIServer} {
		for _, address := range c.voices.addresses[source] {
			c.name(address, source)
		}
	}
	// A Service that lists nothing does not bring back what it had dropped.
	if listed, heard := c.voices.addresses[model.SourceEndpoints]; heard && (c.pool.Service == "" || len(listed) > 0) {
		for _, b := range c.backends {
			b.listed = slices.Contains(listed, b.address)
		}
	}
	for _, source := range []model.Source{model.SourceNode, model.SourceIdentity} {
		for _, machine := range c.voices.machines[source] {
			c.nameMachine(machine, source)
		}
	}
	c.followDrains()
}

func (c *poolCore) name(address netip.AddrPort, source model.Source) {
	b := c.admitToKnown(address, source != model.SourceSeed)
	if b == nil {
		return
	}
	if !slices.Contains(b.sources, source) {
		b.sources = append(b.sources, source)
	}
	b.discovered = b.discovered || source != model.SourceSeed
}

// admitToKnown returns the backend at an address, new if need be, or nil if
// there can be none.
func (c *poolCore) admitToKnown(address netip.AddrPort, discovered bool) *backend {
	i, known := c.position(address)
	switch {
	case known:
		return c.backends[i]
	case !model.Dialable(address) || !c.mayServe(address, discovered):
		return nil
	case len(c.backends) >= maxKnown:
		c.voices.overflow++
		return nil
	}
	b := &backend{address: address, schedule: schedule{readyzPrompted: c.now}}
	c.backends = slices.Insert(c.backends, i, b)
	return b
}

// mayServe keeps VIPs from being backends. An extra VIP can be both, if the
// cluster itself says so: many have the first apiserver's address as their endpoint.
func (c *poolCore) mayServe(address netip.AddrPort, discovered bool) bool {
	return !c.isVIP(address) || discovered && slices.Contains(c.settings.ExtraVIPsOf(c.pool), address)
}

// nameMachine names one address of a Node in each family: the one at which its
// apiserver is already known to be, or else the likeliest.
func (c *poolCore) nameMachine(machine model.Machine, source model.Source) {
	for _, ipv4 := range []bool{true, false} {
		first := slices.IndexFunc(machine.Addresses, func(ip netip.Addr) bool { return ip.Is4() == ipv4 })
		if first < 0 {
			continue
		}
		known := c.where(func(b *backend) bool {
			return b.discovered && b.ipv4() == ipv4 && slices.Contains(machine.Addresses, b.address.Addr())
		})
		switch i := slices.IndexFunc(known, func(b *backend) bool { return b.listed }); {
		case i >= 0:
			c.name(known[i].address, source)
		case len(known) > 0:
			c.name(known[0].address, source)
		default:
			c.name(netip.AddrPortFrom(machine.Addresses[first], c.likelyPort()), source)
		}
	}
	for _, b := range c.backends {
		if b.discovered && slices.Contains(machine.Addresses, b.address.Addr()) {
			b.node = machine.Name
		}
	}
}

// likelyPort guesses an apiserver's port, which no Node tells, from the others.
// A seed's port may be a load balancer's, so it has to wait for the EndpointSlice
// to turn out empty.
func (c *poolCore) likelyPort() uint16 {
	_, heard := c.voices.addresses[model.SourceEndpoints]
	for _, example := range []func(*backend) bool{
		func(b *backend) bool { return b.listed },
		func(b *backend) bool { return b.discovered && b.served },
		func(b *backend) bool { return heard && b.served },
	} {
		if i := slices.IndexFunc(c.backends, example); i >= 0 {
			return c.backends[i].address.Port()
		}
	}
	return 0
}

func (c *poolCore) warnOfOverflow() {
	if c.voices.overflow > 0 {
		c.plan.Warnings = append(c.plan.Warnings, model.Warning{
			Code:    "too-many-addresses",
			Message: fmt.Sprintf("the sources name more than %d addresses for %s, and the rest are ignored", maxKnown, c.pool),
			Remedy:  "take the control-plane label off Nodes that run no apiserver, and check what the seeds resolve to",
		})
	}
}

func (b *backend) ipv4() bool { return b.address.Addr().Is4() }
