package decide

import (
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
)

// poolCore is all that is believed of one pool of backends.
type poolCore struct {
	pool     model.Pool
	number   int // in the kernel
	random   *rand.Rand
	settings model.Settings

	started model.Instant
	now     model.Instant
	wake    model.Instant
	resumed model.Instant // the end of this process's last stall

	node     string       // this machine's name
	here     []netip.Addr // this machine's addresses
	voices   voices
	backends []*backend // the known set, sorted by address
	machines []*backend // for an extra pool: the apiservers
	renamed  bool       // and whether they name others than before
	adopted  []model.Route
	settled  bool
	steered  bool
	budget   budget
	via      [2]netip.AddrPort
	authors  map[string]*heard // by Node name
	author   *author           // nil unless this agent is one
	losses   losses
	shared   sharedFailure
	nextSoft model.Instant // no soft eviction before then

	plan model.Plan // the one being made
}

// backend is one address at which an apiserver may be.
type backend struct {
	address netip.AddrPort
	standing
	draining
	evidence
	schedule
	eviction

	state  model.State
	reason string
	since  model.Instant
}

func newPoolCore(pool model.Pool, start Start, random *rand.Rand) *poolCore {
	c := &poolCore{
		pool:     pool,
		node:     start.Node,
		random:   random,
		settings: start.Settings,
		started:  start.Now,
		now:      start.Now,
		wake:     start.Now,
		voices:   newVoices(),
		authors:  map[string]*heard{},
		budget:   budget{nodes: start.Memory.Nodes, phase: random.Float64()},
	}
	c.recall(start.Memory, start.Adopted)
	return c
}

func (c *poolCore) step(now model.Instant, event model.Event) model.Plan {
	c.plan = model.Plan{Wake: now.Add(longestSleep)}
	c.advance(now)
	if c.concerns(event) {
		c.take(event)
	}
	if c.pool.Extra() {
		c.inherit()
		c.borrowWitness(event)
	}

	c.forget()
	c.judge()
	c.settle()
	c.route()
	c.pickWatches()
	c.watchForSharedFailure()
	c.witnessSilenceLocally()
	c.evict()
	c.pace()
	c.publish()
	c.orderProbes()

	c.describe()
	c.wake = c.plan.Wake
	return c.plan
}

// advance moves the clock. Coming much later than it asked to, the core knows
// that this process stood still, and that what timed out meanwhile did so
// through no fault of a backend.
func (c *poolCore) advance(now model.Instant) {
	elapsed := now.Sub(c.now)
	c.now = now
	if now.Sub(c.wake) <= stall {
		c.countAbsence(elapsed)
		return
	}
	c.resumed = now
	c.pause(now.Sub(c.wake)) // it may have slept through a shared failure
	for _, b := range c.backends {
		b.silence = trial{}
	}
	c.dismissWitnesses()
}

func (c *poolCore) take(event model.Event) {
	switch e := event.(type) {
	case model.Configured:
		c.reconsiderEvictions(e.Settings.Mode)
		c.settings = e.Settings
		c.rename()
	case model.Nominated:
		c.voices.addresses[e.Source] = e.Backends
		c.rename()
		c.place(e.Nodes)
	case model.Machines:
		c.voices.machines[e.Source] = e.Nodes
		c.rename()
	case model.ServiceFound:
		if len(e.Addresses) > 0 {
			c.voices.service = e.Addresses
			c.rename()
		}
	case model.Counted:
		c.budget.nodes = e.Nodes
	case model.Forget:
		c.obey(e)
	case model.Hinted:
		c.hinted(e)
	case model.Probed:
		c.probed(e)
	case model.Reported:
		c.reported(e)
	case model.Located:
		c.here = e.Addresses
	case model.Evicted:
		c.evicted(e)
	}
}

// settle notes when the first round of probes is over. Until then the core
// knows less than the agent before it did, and leaves that one's routes alone.
func (c *poolCore) settle() {
	if c.settled {
		return
	}
	waiting := len(c.backends) == 0 || c.some(func(b *backend) bool { return b.last == "" })
	c.settled = !waiting || c.reached(c.started.Add(settleWithin))
}

func (c *poolCore) describe() {
	c.steered = c.steered || c.settings.Mode != model.Observe
	c.plan.Mode = c.settings.Mode
	c.plan.Informed = c.settled && c.some((*backend).healthy) && (len(c.voices.service) > 0 || !c.settings.Service)
	c.plan.Memory = c.memory()
	for _, b := range c.backends {
		c.plan.Backends = append(c.plan.Backends, model.Backend{
			Pool: c.pool, Address: b.address, Node: b.node, State: b.state, Reason: b.reason, Since: b.since, Sources: b.allSources(),
		})
	}
	c.warnOfCredentials()
	c.warnOfOverflow()
	c.warnOfEmptyVIP()
}

// reached reports whether the time has come, and if not asks to be woken then.
func (c *poolCore) reached(t model.Instant) bool {
	if c.now < t {
		c.plan.Wake = min(c.plan.Wake, t)
	}
	return c.now >= t
}

func (c *poolCore) find(address netip.AddrPort) *backend {
	if i, ok := c.position(address); ok {
		return c.backends[i]
	}
	return nil
}

func (c *poolCore) position(address netip.AddrPort) (int, bool) {
	return slices.BinarySearchFunc(c.backends, address, func(b *backend, a netip.AddrPort) int { return b.address.Compare(a) })
}

func (c *poolCore) some(match func(*backend) bool) bool {
	return slices.ContainsFunc(c.backends, match)
}

func (c *poolCore) where(match func(*backend) bool) []*backend {
	return filter(c.backends, match)
}

func filter(backends []*backend, match func(*backend) bool) []*backend {
	var matches []*backend
	for _, b := range backends {
		if match(b) {
			matches = append(matches, b)
		}
	}
	return matches
}

// isHere reports whether a backend is on this machine.
func (c *poolCore) isHere(b *backend) bool {
	pod := c.pool.Service != "" && b.node != "" && b.node == c.node
	return pod || b.address.Addr().IsLoopback() || slices.Contains(c.here, b.address.Addr()) || c.isLocal(b)
}

// sameMachine reports whether two addresses lead to one machine, as far as
// anyone has said. One cannot be the other's witness or stand-in.
func sameMachine(a, b *backend) bool {
	return a == b || a.node != "" && a.node == b.node
}
