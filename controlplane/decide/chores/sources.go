package chores

import "github.com/apivip/apivip/controlplane/model"

// sources has the cluster's sources read in the way that the plan asks for.
type sources struct{ controlPlane bool }

func (*sources) take(*agenda, model.Event) {}

func (s *sources) plan(a *agenda, plan *model.Plan) {
	reading, first := plan.Watches.Sources, !running[model.ReadSources](a)
	if reading == a.last.Watches.Sources {
		return
	}
	if first { // a worker that is about to list all sources waits before it asks for more
		start(a, model.ReadClusterInfo{Late: reading == model.Watched && !s.controlPlane})
	}
	// An agent that starts with nothing cannot wait. Any other change comes to all agents at once.
	start(a, model.ReadSources{Reading: reading, Late: !first || reading == model.Relayed})
}
