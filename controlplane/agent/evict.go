package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
)

// pace starts the paced evictions that are new in a plan, and calls off those that it lacks.
func (a *agent) pace(ctx context.Context, plan *model.Plan) {
	for order, callOff := range a.pacing {
		if !slices.Contains(plan.Paced, order) {
			callOff()
			delete(a.pacing, order)
		}
	}
	for _, order := range plan.Paced {
		if a.pacing[order] == nil {
			ctx, callOff := context.WithCancel(ctx)
			a.pacing[order] = callOff
			a.startEviction(ctx, order, plan.Routes)
		}
	}
}

func (a *agent) startEviction(ctx context.Context, order model.Eviction, routes []model.Route) {
	target, routed := sockets.Target{Backend: order.Backend, Spare: a.config.Load().Settings.VIPsNotOf(order.Pool, routes)}, a.synced
	a.tasks.Go(func() { a.evict(ctx, order, target, routed) })
}

// evict carries out one eviction and records it. Unless the kernel has the
// routes, a client that is reset could dial the same backend again.
func (a *agent) evict(ctx context.Context, order model.Eviction, target sockets.Target, routed bool) {
	var (
		began = time.Now()
		cuts  []sockets.Cut
		err   error
	)
	switch {
	case order.DryRun:
	case !routed:
		err = errors.New("the backend could not be taken out of the kernel's maps")
	case order.Force == model.Paced:
		cuts, err = a.sockets().Pace(ctx, target, order.Spread, began.Add(order.Deadline.Sub(a.now())))
	default:
		cuts, err = a.sockets().Reset(target)
	}
	if ctx.Err() != nil && len(cuts) == 0 {
		return // called off before it did anything
	}

	hidden := errors.Is(err, sockets.ErrHidden) // which no retry would mend
	record := recordOf(began, order, cuts, err)
	a.history.Add(record)
	a.metrics.Evicted(order, cuts)

	log := a.logOf(order.Pool).With("backend", order.Backend, "force", order.Force, "evidence", order.Reason, "witness", order.Witness)
	if order.DryRun {
		log.Warn("would evict, in mode evict")
	} else {
		log.Warn("evicted", "sockets", record.Sockets, "processes", fmt.Sprint(record.Processes), "took", time.Since(began).Round(time.Millisecond))
		remedy := "it is tried again by itself"
		if hidden {
			remedy = "run the agent with hostPID"
		}
		a.warnings.Warn("eviction-failed", err, remedy+"; restart the processes that stay stuck")
		a.warnOfMultipath(cuts)
	}
	a.send(model.Evicted{Eviction: order, Sockets: record.Sockets, Failed: err != nil && !hidden})
}

// recordOf describes an eviction that began at that time and made these cuts.
func recordOf(began time.Time, order model.Eviction, cuts []sockets.Cut, err error) status.Eviction {
	record := status.Eviction{
		Time: began, Backend: order.Backend, Force: order.Force, Reason: order.Reason, Witness: order.Witness, DryRun: order.DryRun,
	}
	if err != nil {
		record.Error = err.Error()
	}
	reset := map[status.Process]int{}
	for _, cut := range cuts {
		if cut.Method == sockets.ByReset || cut.Method == sockets.WhenQuiet || cut.Method == sockets.Destroyed {
			record.Sockets++
			reset[status.Process{PID: cut.PID, Command: cut.Command}]++
		}
	}
	record.Processes = status.TopProcesses(reset)
	return record
}

func (a *agent) warnOfMultipath(cuts []sockets.Cut) {
	var err error
	if i := slices.IndexFunc(cuts, func(c sockets.Cut) bool { return c.Method == sockets.SkippedMultipath }); i >= 0 {
		err = fmt.Errorf("%s[%d] uses MPTCP, so the last eviction could not move it", cuts[i].Command, cuts[i].PID)
	}
	a.warnings.Warn("mptcp-client", err, "have it dial the apiserver with plain TCP")
}
