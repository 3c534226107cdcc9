package agent

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
)

const (
	// Nothing should escape the index, but a link that someone has detached would let it.
	sweepEvery = 10 * time.Minute
	sweepRetry = 10 * time.Second
	// On a crowded node a sweep takes seconds, so the next waits this many times as long.
	restAfterSweep, routineRest = 5, 1000

	moveWithin = 30 * time.Second
	moveRetry  = 5 * time.Second
)

// tracking keeps track of the node's connections to the apiserver, and moves the early ones
// of rebalance.commands onto the VIPs.
type tracking struct {
	agent           *agent
	tracker         sockets.Tracker
	toSweep, toMove wakeup
	stale           atomic.Bool // the hooks may have been away
	stopMoving      atomic.Pointer[context.CancelFunc]
}

func newTracking(a *agent) *tracking {
	return &tracking{agent: a, toSweep: newWakeup(), toMove: newWakeup()}
}

func (t *tracking) hooksReady() {
	t.stale.Store(true)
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
		due           = time.Now().Add(sweepEvery)
	)
	for ; ctx.Err() == nil; t.toSweep.wait(ctx, max(time.Until(due), sweepRetry)) {
		plan := t.agent.latest.Load()
		if _, problem := t.agent.hooks.state(); problem != nil || plan.Mode == model.Observe {
			continue
		}
		news := t.stale.Swap(false) || gained(plan.Ways(), ways) || gained(served(plan.Routes), steered)
		if steered = served(plan.Routes); !news && time.Now().Before(due) {
			continue
		}
		began := time.Now()
		ways = plan.Ways()
		t.agent.warnOfUnreadableSockets(t.agent.sockets().Sweep(ways, plan.Routes))
		took := time.Since(began)
		if due = time.Now().Add(max(sweepEvery, routineRest*took)); !t.agent.sockets().Complete() {
			due = time.Now().Add(max(sweepRetry, routineRest*took))
		}
		t.toMove.notify()
		sleep(ctx, restAfterSweep*took)
	}
}

// mayMove is false while a client that dials again might find no server.
func mayMove(plan *model.Plan) bool {
	return plan.Mode == model.Evict && hasActive(plan) &&
		!slices.ContainsFunc(plan.Routes, func(r model.Route) bool { return r.Pool == 0 && len(r.Node) > 0 && !r.Healthy })
}

func (t *tracking) keepMoving(ctx context.Context) {
	for pause := sweepEvery; ctx.Err() == nil; {
		t.toMove.wait(ctx, pause)
		if pause = sweepEvery; t.agent.sockets().Complete() && !t.move(ctx) && t.agent.latest.Load().Mode == model.Evict {
			pause = moveRetry
		}
	}
}

// move reports whether none is left to move.
func (t *tracking) move(ctx context.Context) bool {
	ctx, stop := context.WithTimeout(ctx, moveWithin)
	defer stop()
	t.stopMoving.Store(&stop)
	a, plan := t.agent, t.agent.latest.Load()
	if !mayMove(plan) {
		return false
	}
	if cuts := a.sockets().MoveEarly(ctx, served(plan.Routes), a.config.Load().Rebalance, plan.Jitter); len(cuts) > 0 {
		record := recordOf(time.Now(), model.Eviction{}, cuts, nil)
		a.Log.Info("moved connections that were made before their address was steered", "sockets", record.Sockets, "processes", fmt.Sprint(record.Processes))
	}
	return ctx.Err() == nil
}
