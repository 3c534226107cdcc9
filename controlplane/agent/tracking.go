package agent

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
)

const (
	// Nothing should escape the index. This is in case something does.
	sweepEvery = 10 * time.Minute
	sweepRetry = 10 * time.Second
	// On a crowded node a sweep takes seconds, so the next waits this many times as long.
	restAfterNews, restAfterFailure, routineRest = 5, 20, 1000
)

// tracking keeps track of the node's connections to the apiserver, and tells the core of the early ones.
type tracking struct {
	agent   *agent
	tracker sockets.Tracker
	toSweep wakeup
}

func newTracking(a *agent) *tracking { return &tracking{agent: a, toSweep: newWakeup()} }

// doubt is for when a hook may have been away.
func (t *tracking) doubt() {
	t.tracker.Doubt()
	t.toSweep.notify()
}

// keep sweeps when there is a new way to the apiserver, or one that is newly steered.
func (t *tracking) keep(ctx context.Context) {
	var (
		ways, steered []netip.AddrPort
		commands      []string
		due           time.Time
		rest          time.Duration
	)
	for a := t.agent; ctx.Err() == nil; t.toSweep.wait(ctx, sweepRetry) {
		plan := a.latest.Load()
		if _, problem := a.hooks.state(); problem != nil || plan.Mode == model.Observe {
			continue
		}
		news := gained(plan.Ways(), ways) || gained(served(plan.Routes), steered) || !slices.Equal(commands, a.config.Load().Rebalance) || !a.sockets().Complete()
		if steered = served(plan.Routes); !news && time.Now().Before(due) {
			continue
		}
		began := time.Now()
		ways, commands = plan.Ways(), a.config.Load().Rebalance
		found, err := a.sockets().Sweep(ways, plan.Routes)
		a.noteSweep(err)
		a.send(model.Swept{Backends: found, Early: t.tracker.EarlyVIPs(commands)})

		took := time.Since(began)
		due, rest = time.Now().Add(max(sweepEvery, routineRest*took)), restAfterNews*took
		if err != nil && !errors.Is(err, sockets.ErrHidden) || !a.sockets().Complete() {
			due, rest = time.Now(), restAfterFailure*took
		}
		sleep(ctx, rest)
	}
}
