package chores

import (
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

const (
	// Nothing should escape the kernel's index. The routine scan is in case something does.
	sweepEvery = 10 * time.Minute
	sweepRetry = 10 * time.Second
	// On a crowded node a scan takes seconds, so the next one waits this many times as long.
	restAfterScan, restAfterFailure, routineRest = 5, 20, 1000
)

// sweeping scans the node's sockets when there is a new address for the apiserver, when a VIP is
// newly steered, and when the kernel's index may have missed a socket.
type sweeping struct {
	commands []string
	watched  []netip.AddrPort // by the latest scan
	steered  []netip.AddrPort

	wanted             bool
	began, rested, due model.Instant
}

func newSweeping(start Start) *sweeping { return &sweeping{commands: start.Commands, wanted: true} }

func (s *sweeping) take(a *agenda, event model.Event) {
	switch e := event.(type) {
	case model.HooksChecked:
		s.wanted = s.wanted || e.Reattached
	case model.Configured:
		s.commands, s.wanted = e.Commands, s.wanted || !slices.Equal(e.Commands, s.commands)
	case model.Looked:
		if e.IndexIncomplete && !running[model.Sweep](a) {
			s.due = min(s.due, s.rested.Add(sweepRetry))
		}
	case model.Swept:
		if !running[model.Sweep](a) { // there is no duration to base a rest on
			return
		}
		end[model.Sweep](a)
		took := a.now.Sub(s.began)
		s.rested, s.due = a.now.Add(restAfterScan*took), a.now.Add(max(sweepEvery, routineRest*took))
		if e.Failed {
			s.rested = a.now.Add(restAfterFailure * took)
			s.due = s.rested.Add(sweepRetry)
		}
	}
}

func (s *sweeping) plan(a *agenda, plan *model.Plan) {
	if a.routesChanged || !slices.Equal(plan.Memory.Service, a.last.Memory.Service) {
		steered := model.Served(plan.Routes)
		s.wanted = s.wanted || gained(plan.Ways(), s.watched) || gained(steered, s.steered)
		s.steered = steered
	}
	if plan.NotReady != "" || plan.Mode == model.Observe || running[model.Sweep](a) {
		return
	}
	if (s.wanted || a.roughlyReached(s.due)) && a.reached(s.rested) {
		s.wanted, s.began, s.watched = false, a.now, plan.Ways()
		start(a, model.Sweep{Watched: s.watched, Routes: plan.Routes, Commands: s.commands})
	}
}

// gained reports whether now has an item that before lacks.
func gained[T comparable](now, before []T) bool {
	return slices.ContainsFunc(now, func(item T) bool { return !slices.Contains(before, item) })
}
