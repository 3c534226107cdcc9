package chores

import (
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

const (
	checkHooksEvery = 30 * time.Second
	checkHooksRetry = time.Second
	collectEvery    = 2 * time.Second
)

// hooks keeps the hooks attached and the packet path up to date, and says whether the agent is
// ready. The jobs share the pins, so only one runs at a time.
type hooks struct {
	fault   string // of the latest check
	filled  bool   // the maps can carry the traffic alone
	packets model.PacketsTended

	checkWanted, applyWanted bool
	checkAt, collectAt       model.Instant
}

// newHooks assumes that an earlier agent has left flows to collect, until a job has looked.
func newHooks() *hooks { return &hooks{fault: "starting", packets: model.PacketsTended{On: true}} }

func (h *hooks) take(a *agenda, event model.Event) {
	switch e := event.(type) {
	case model.Configured, model.CgroupsChanged:
		h.checkWanted = true
	case model.LinksChanged:
		h.applyWanted = true
	case model.HooksChecked:
		end[model.CheckHooks](a)
		h.fault, h.checkAt = e.Fault, a.now.Add(checkHooksEvery)
		if e.Fault != "" || e.Unrouted {
			h.checkAt = a.now.Add(checkHooksRetry)
		}
		if e.Parent != "" && !running[model.WatchCgroups](a) {
			start(a, model.WatchCgroups{Parent: e.Parent})
		}
	case model.PacketsTended:
		end[model.ApplyPackets](a)
		if running[model.CollectFlows](a) { // counted from its end, so that a slow one leaves room for other jobs
			h.collectAt = a.now.Add(collectEvery)
		}
		end[model.CollectFlows](a)
		// Another layout's programs may have stayed because of a failure that is now over.
		h.checkWanted = h.checkWanted || h.packets.Failed && !e.Failed
		h.packets, h.applyWanted = e, h.applyWanted || e.Outdated
		if e.On && !running[model.WatchLinks](a) {
			start(a, model.WatchLinks{})
		}
	}
}

func (h *hooks) plan(a *agenda, plan *model.Plan) {
	if plan.Mode == model.Observe {
		// Nothing is translated in this mode, so the agent is ready once it has a backend to observe.
		if !hasActive(plan) {
			plan.NotReady = "no backend is active"
		}
		return
	}
	plan.NotReady = h.fault
	if a.routesChanged {
		h.applyWanted = true
		h.checkWanted = h.checkWanted || !slices.Equal(model.Served(plan.Routes), model.Served(a.last.Routes))
	}
	if plan.Informed && !h.filled {
		h.filled, h.checkWanted = true, true
	}

	switch {
	case running[model.CheckHooks](a) || running[model.ApplyPackets](a) || running[model.CollectFlows](a):
	case h.checkWanted || a.roughlyReached(h.checkAt):
		h.checkWanted, h.applyWanted = false, false
		start(a, model.CheckHooks{Retire: h.filled})
	case !h.packets.On && !h.packets.Failed: // only a new config can turn the packet path on
	case a.roughlyReached(h.collectAt):
		start(a, model.CollectFlows{})
	case h.applyWanted:
		h.applyWanted = false
		start(a, model.ApplyPackets{})
	}
}

func hasActive(plan *model.Plan) bool {
	return slices.ContainsFunc(plan.Backends, func(b model.Backend) bool { return b.State == model.Active })
}
