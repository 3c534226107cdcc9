// Package decide makes every choice that apivip makes.
//
// It has no I/O, no clock and no goroutine. Events go in, each with the time,
// and a plan comes out; the same seed and the same events give the same plans.
// The scenarios in testdata show it at work, one outage each.
package decide

import (
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
)

// Start is what the core is born with.
type Start struct {
	Now      model.Instant
	Seed     uint64
	Settings model.Settings
	Memory   model.Memory  // from the state file
	Adopted  []model.Route // what an earlier agent left in the kernel
	// Author is this Node's name if the agent writes a heartbeat, and else empty.
	Author      string
	Incarnation string
}

// Core holds all that the agent believes. It is not safe for concurrent use.
type Core struct {
	random   *rand.Rand
	settings model.Settings

	started model.Instant
	now     model.Instant
	wake    model.Instant
	resumed model.Instant // the end of this process's last stall

	here     []netip.Addr // this machine's addresses
	voices   voices
	backends []*backend // the known set, sorted by address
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
	evidence
	schedule
	eviction

	state  model.State
	reason string
	since  model.Instant
}

// New returns a core that knows only what it is given. Send it a Tick to begin.
func New(start Start) *Core {
	random := rand.New(rand.NewPCG(start.Seed, 0))
	c := &Core{
		random:   random,
		settings: start.Settings,
		started:  start.Now,
		now:      start.Now,
		wake:     start.Now,
		voices:   newVoices(),
		adopted:  start.Adopted,
		authors:  map[string]*heard{},
		budget:   budget{nodes: start.Memory.Nodes, phase: random.Float64()},
	}
	if start.Author != "" {
		c.author = &author{report: model.Report{Node: start.Author, Incarnation: start.Incarnation}}
	}
	c.recall(start.Memory, start.Adopted)
	return c
}

// Step takes one event and says what follows from it.
func (c *Core) Step(now model.Instant, event model.Event) model.Plan {
	c.plan = model.Plan{Wake: now.Add(longestSleep)}
	c.advance(now)
	c.take(event)

	c.forget()
	c.judge()
	c.settle()
	c.route()
	c.pickWatches()
	c.watchForSharedFailure()
	c.witnessSilenceLocally()
	c.evict()
	c.publish()
	c.orderProbes()

	c.describe()
	c.wake = c.plan.Wake
	return c.plan
}

// advance moves the clock. Coming much later than it asked to, the core knows
// that this process stood still, and that what timed out meanwhile did so
// through no fault of a backend.
func (c *Core) advance(now model.Instant) {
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

func (c *Core) take(event model.Event) {
	switch e := event.(type) {
	case model.Configured:
		c.reconsiderEvictions(e.Settings.Mode)
		c.settings = e.Settings
		c.rename()
	case model.Nominated:
		c.voices.addresses[e.Source] = e.Backends
		c.rename()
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
func (c *Core) settle() {
	if c.settled {
		return
	}
	waiting := len(c.backends) == 0 || c.some(func(b *backend) bool { return b.last == "" })
	c.settled = !waiting || c.reached(c.started.Add(settleWithin))
}

func (c *Core) describe() {
	c.steered = c.steered || c.settings.Mode != model.Observe
	c.plan.Mode = c.settings.Mode
	c.plan.Informed = c.settled && c.some((*backend).healthy) && (len(c.voices.service) > 0 || !c.settings.Service)
	c.plan.Memory = c.memory()
	for _, b := range c.backends {
		c.plan.Backends = append(c.plan.Backends, model.Backend{
			Address: b.address, Node: b.node, State: b.state, Reason: b.reason, Since: b.since, Sources: b.allSources(),
		})
	}
	c.warnOfCredentials()
	c.warnOfOverflow()
}

// reached reports whether the time has come, and if not asks to be woken then.
func (c *Core) reached(t model.Instant) bool {
	if c.now < t {
		c.plan.Wake = min(c.plan.Wake, t)
	}
	return c.now >= t
}

func (c *Core) find(address netip.AddrPort) *backend {
	if i, ok := c.position(address); ok {
		return c.backends[i]
	}
	return nil
}

func (c *Core) position(address netip.AddrPort) (int, bool) {
	return slices.BinarySearchFunc(c.backends, address, func(b *backend, a netip.AddrPort) int { return b.address.Compare(a) })
}

func (c *Core) some(match func(*backend) bool) bool {
	return slices.ContainsFunc(c.backends, match)
}

func (c *Core) where(match func(*backend) bool) []*backend {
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
func (c *Core) isHere(b *backend) bool {
	return b.address.Addr().IsLoopback() || slices.Contains(c.here, b.address.Addr()) || c.isLocal(b)
}

// sameMachine reports whether two addresses lead to one machine, as far as
// anyone has said. One cannot be the other's witness or stand-in.
func sameMachine(a, b *backend) bool {
	return a == b || a.node != "" && a.node == b.node
}
