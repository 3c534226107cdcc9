// Package decide makes every choice that apivip makes.
//
// It has no I/O, no clock and no goroutine. Events go in, each with the time, and a
// plan comes out; the same seed and the same events give the same plans. The scenarios
// in testdata show it at work, one outage each.
//
// Start at pool.step, which is the whole of a decision. A backend has two state
// machines, in health.go and eviction.go. Package reporter is a third, for the agent
// beside an apiserver, and package witness is the test that every eviction needs.
//
// Two habits hold throughout. A struct's fields are written only in the file that
// declares it. And a question changes nothing: to be woken takes a call of wakeAt.
package decide

import (
	"math/rand/v2"
	"slices"

	"github.com/apivip/apivip/controlplane/decide/chores"
	"github.com/apivip/apivip/controlplane/model"
)

// Start is what the core begins with.
type Start struct {
	Now       model.Instant
	Seed      uint64
	Settings  model.Settings
	Memory    model.Memory  // from the state file
	Inherited []model.Route // what an earlier agent left in the kernel
	Node      string        // this one's name
	// Incarnation names this run, if the agent writes a heartbeat.
	Incarnation string
	// Chores plans the agent's routine work. Without it, plans list no jobs.
	Chores *chores.Chores
}

// Core holds all that the agent believes. It is not safe for concurrent use.
//
// Each pool of backends is judged by itself, and by the same rules. The others
// learn from the apiservers' which machines there are, and give nothing back.
type Core struct {
	apiservers *pool
	extras     []*pool
	vips       vips
	names      names
	chores     *chores.Chores
}

// New returns a core that knows only what it is given. Send it a Tick to begin.
func New(start Start) *Core {
	c := &Core{vips: newVIPs(start), names: newNames(start), chores: start.Chores}
	start.Settings = c.names.expand()
	c.apiservers = newPool(model.Pool{}, start, rand.New(rand.NewPCG(start.Seed, 0)), nil)
	c.arrange(start)
	return c
}

// arrange keeps the pools that the settings name, and makes those that are new.
func (c *Core) arrange(start Start) {
	var extras []*pool
	for _, id := range start.Settings.Pools() {
		if old := slices.IndexFunc(c.extras, func(p *pool) bool { return p.id == id }); old >= 0 {
			extras = append(extras, c.extras[old])
		} else {
			extras = append(extras, newPool(id, start, c.apiservers.random, c.apiservers))
		}
	}
	c.extras = extras
	sharers := len(filter(c.all(), func(p *pool) bool { return !p.kind.dialsOnly }))
	for number, p := range c.all() {
		p.place(number, sharers)
	}
}

// reconfigure returns the event that tells each pool of the settings in force.
func (c *Core) reconfigure(now model.Instant) model.Configured {
	settings := c.names.expand()
	c.arrange(Start{Now: now, Settings: settings, Node: c.apiservers.node})
	return model.Configured{Settings: settings}
}

func (c *Core) all() []*pool { return append([]*pool{c.apiservers}, c.extras...) }

// Step takes one event and says what follows from it.
func (c *Core) Step(now model.Instant, event model.Event) model.Plan {
	if c.chores == nil {
		return c.decide(now, event)
	}
	return c.chores.Step(now, event, c.decide)
}

// decide makes all of a plan but its jobs.
func (c *Core) decide(now model.Instant, event model.Event) model.Plan {
	var refusal string
	switch e := event.(type) {
	case model.Configured:
		c.apiservers.balance.becomeUneven() // it may name other commands
		c.names.configure(e.Settings)
		c.names.resolved(model.Resolved{Answers: e.Answers})
		event = c.reconfigure(now)
	case model.Resolved:
		c.names.resolved(e)
		event = c.reconfigure(now)
	case model.Surveyed:
		c.vips.surveyed(e)
	case model.Forget:
		if refusal = c.whyNotForget(e); refusal != "" {
			event = model.Tick{}
		}
	}

	plan := c.apiservers.step(now, event)
	for _, extra := range c.extras {
		merge(&plan, extra.step(now, event))
	}
	c.vips.apply(&plan, c.apiservers.settings)
	c.names.describe(&plan)
	plan.Refusal = refusal
	return plan
}

// merge adds another pool's plan to the apiservers'.
func merge(plan *model.Plan, extra model.Plan) {
	for _, route := range extra.Routes {
		// The config cannot know the Service address, which stays the apiservers'.
		if !slices.ContainsFunc(plan.Routes, func(r model.Route) bool { return r.VIP == route.VIP }) {
			plan.Routes = append(slices.Clip(plan.Routes), route)
		}
	}
	for _, warning := range extra.Warnings {
		if !slices.Contains(plan.Warnings, warning) {
			plan.Warnings = append(plan.Warnings, warning)
		}
	}
	plan.Memory.Extras = append(plan.Memory.Extras, extra.Memory.Backends...)
	plan.Trusted = append(plan.Trusted, extra.Trusted...)
	plan.Extras = append(plan.Extras, extra.Backends...)
	plan.Paced = append(plan.Paced, extra.Paced...)
	plan.Wake = min(plan.Wake, extra.Wake)
	plan.Changes = append(plan.Changes, extra.Changes...)
	plan.Probes = append(plan.Probes, extra.Probes...)
	plan.Evictions = append(plan.Evictions, extra.Evictions...)
}

func filter[T any](items []T, match func(T) bool) (matches []T) {
	for _, item := range items {
		if match(item) {
			matches = append(matches, item)
		}
	}
	return matches
}
