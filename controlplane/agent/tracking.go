package agent

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/kernel/routes"
	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
)

const (
	// Nothing should escape the index. This is in case something does.
	sweepEvery = 10 * time.Minute
	sweepRetry = 10 * time.Second
	// On a crowded node a sweep takes seconds, so the next waits this many times as long.
	restAfterNews, restAfterFailure, routineRest = 5, 20, 1000

	moveWithin = 30 * time.Second
	moveRetry  = 5 * time.Second
)

// tracking keeps track of the node's connections to the apiserver, and moves the early ones
// of rebalance.commands onto the VIPs.
type tracking struct {
	agent           *agent
	tracker         sockets.Tracker
	toSweep, toMove wakeup
	stopMoving      atomic.Pointer[context.CancelFunc]
}

func newTracking(a *agent) *tracking {
	return &tracking{agent: a, toSweep: newWakeup(), toMove: newWakeup()}
}

// doubt is for when a hook may have been away.
func (t *tracking) doubt() {
	t.tracker.Doubt()
	t.toSweep.notify()
}

func (t *tracking) planChanged(plan *model.Plan) {
	t.toSweep.notify()
	if stop := t.stopMoving.Load(); stop != nil && !mayMove(plan) {
		(*stop)()
	}
}

// keep sweeps when there is a new way to the apiserver, or one that is newly steered.
func (t *tracking) keep(ctx context.Context) {
	var (
		ways, steered []netip.AddrPort
		due           time.Time
		rest          time.Duration
	)
	for a := t.agent; ctx.Err() == nil; t.toSweep.wait(ctx, sweepRetry) {
		plan := a.latest.Load()
		if _, problem := a.hooks.state(); problem != nil || plan.Mode == model.Observe {
			continue
		}
		news := gained(plan.Ways(), ways) || gained(served(plan.Routes), steered) || !a.sockets().Complete()
		if steered = served(plan.Routes); !news && time.Now().Before(due) {
			continue
		}
		began := time.Now()
		ways = plan.Ways()
		found, err := a.sockets().Sweep(ways, plan.Routes)
		if a.noteSweep(err); len(found) > 0 {
			a.send(model.Swept{Backends: found})
		}
		t.toMove.notify()

		took := time.Since(began)
		due, rest = time.Now().Add(max(sweepEvery, routineRest*took)), restAfterNews*took
		if err != nil && !errors.Is(err, sockets.ErrHidden) || !a.sockets().Complete() {
			due, rest = time.Now(), restAfterFailure*took
		}
		sleep(ctx, rest)
	}
}

// mayMove is false while a client that dials again might find no server.
func mayMove(plan *model.Plan) bool {
	return plan.Mode == model.Evict && hasActive(plan) &&
		!slices.ContainsFunc(plan.Routes, func(r model.Route) bool { return r.Pool == 0 && len(r.Node) > 0 && !r.Healthy })
}

// keepMoving backs off, as a socket may never be quiet, and to follow one is costly.
func (t *tracking) keepMoving(ctx context.Context) {
	backoff := client.Backoff(moveRetry, sweepEvery)
	for retry, pause := backoff, sweepEvery; ctx.Err() == nil; {
		t.toMove.wait(ctx, pause)
		switch plan := t.agent.latest.Load(); {
		case plan.Mode != model.Evict || !t.agent.sockets().Complete():
			pause = sweepEvery
		case !mayMove(plan):
			pause = moveRetry
		case t.move(ctx):
			retry, pause = backoff, sweepEvery
		default:
			pause = retry.Step()
		}
	}
}

// move reports whether none is left to move.
func (t *tracking) move(ctx context.Context) bool {
	ctx, stop := context.WithTimeout(ctx, moveWithin)
	defer stop()
	t.stopMoving.Store(&stop)
	a, plan := t.agent, t.agent.latest.Load()
	inKernel, err := routes.Routes(a.pins.Maps()) // which is what a redial meets
	if err != nil || !mayMove(plan) {
		return false
	}
	if cuts := a.sockets().MoveEarly(ctx, served(inKernel), a.config.Load().Rebalance, plan.Jitter); len(cuts) > 0 {
		record := recordOf(time.Now(), model.Eviction{}, cuts, nil)
		a.Log.Info("moved connections that were made before their address was steered", "sockets", record.Sockets, "processes", fmt.Sprint(record.Processes))
	}
	return ctx.Err() == nil
}
