// Package decide makes every choice that apivip makes.
//
// It has no I/O, no clock and no goroutine. Events go in, each with the time,
// and a plan comes out; the same seed and the same events give the same plans.
// The scenarios in testdata show it at work, one outage each.
package decide

import (
	"math/rand/v2"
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
	Node     string        // this one's name
	// Incarnation names this run, if the agent writes a heartbeat.
	Incarnation string
}

// Core holds all that the agent believes. It is not safe for concurrent use.
//
// Each pool of backends is judged by itself, and by the same rules. The others
// learn from the apiservers' which machines there are, and give nothing back.
type Core struct {
	random     *rand.Rand
	apiservers *poolCore
	extras     []*poolCore
	vips       vips
}

// New returns a core that knows only what it is given. Send it a Tick to begin.
func New(start Start) *Core {
	c := &Core{random: rand.New(rand.NewPCG(start.Seed, 0)), vips: newVIPs(start)}
	c.apiservers = newPoolCore(model.Pool{}, start, c.random)
	if start.Incarnation != "" {
		c.apiservers.author = &author{report: model.Report{Node: start.Node, Incarnation: start.Incarnation}}
	}
	c.arrange(start)
	return c
}

// arrange gives each pool that the settings name a core, new if need be.
func (c *Core) arrange(start Start) {
	var extras []*poolCore
	shares := 1
	for i, pool := range start.Settings.Pools() {
		if old := slices.IndexFunc(c.extras, func(e *poolCore) bool { return e.pool == pool }); old >= 0 {
			extras = append(extras, c.extras[old])
		} else {
			extras = append(extras, newPoolCore(pool, start, c.random))
		}
		extras[i].number = i + 1
		if !pool.TCP {
			shares++
		}
	}
	c.extras = extras
	for _, p := range c.all() {
		p.budget.shares = shares
	}
}

func (c *Core) all() []*poolCore { return append([]*poolCore{c.apiservers}, c.extras...) }

// Step takes one event and says what follows from it.
func (c *Core) Step(now model.Instant, event model.Event) model.Plan {
	var refusal string
	switch e := event.(type) {
	case model.Configured:
		c.arrange(Start{Now: now, Settings: e.Settings, Node: c.apiservers.node})
	case model.Surveyed:
		c.vips.surveyed(e)
	case model.Forget:
		if refusal = c.objection(e); refusal != "" {
			event = model.Tick{}
		}
	}

	plan := c.apiservers.step(now, event)
	for _, extra := range c.extras {
		extra.learnFrom(c.apiservers)
		merge(&plan, extra.step(now, event))
	}
	c.vips.apply(&plan, c.apiservers.settings)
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
		if !slices.ContainsFunc(plan.Warnings, func(w model.Warning) bool { return w.Code == warning.Code }) {
			plan.Warnings = append(plan.Warnings, warning)
		}
	}
	plan.Memory.Extras = append(plan.Memory.Extras, extra.Memory.Backends...)
	plan.Extras = append(plan.Extras, extra.Backends...)
	plan.Paced = append(plan.Paced, extra.Paced...)
	plan.Wake = min(plan.Wake, extra.Wake)
	plan.Changes = append(plan.Changes, extra.Changes...)
	plan.Probes = append(plan.Probes, extra.Probes...)
	plan.Evictions = append(plan.Evictions, extra.Evictions...)
}
