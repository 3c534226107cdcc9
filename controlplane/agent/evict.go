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

func (a *agent) startEviction(ctx context.Context, eviction model.Eviction, plan *model.Plan) {
	target, routed := sockets.Target{Backend: eviction.Backend, Spare: a.settings().VIPsNotOf(eviction.Pool, plan.Routes)}, a.synced
	if !eviction.Pool.Extra() {
		target.Commands, target.OtherServers = a.config.Load().Rebalance, plan.OtherServers(eviction.Backend)
	}
	a.tasks.Go(func() { a.evict(ctx, eviction, target, routed) })
}

// evict carries out one eviction and records it. Unless the kernel has the
// routes, a client that is reset could dial the same backend again.
func (a *agent) evict(ctx context.Context, eviction model.Eviction, target sockets.Target, routed bool) {
	var (
		began = time.Now()
		cuts  []sockets.Cut
		err   error
	)
	switch {
	case eviction.DryRun:
	case !routed:
		err = errors.New("no connection was reset, because the backend could not be taken out of the kernel's maps")
	case eviction.Force == model.Paced:
		cuts, err = a.drain(ctx, eviction, target)
	default:
		cuts, err = a.sockets().Reset(target)
	}
	if ctx.Err() != nil && len(cuts) == 0 {
		return // cancelled before it did anything
	}

	hidden := errors.Is(err, sockets.ErrHidden) // which no retry would fix
	record := recordOf(began, eviction, cuts, err)
	a.history.Add(record)
	a.metrics.Evicted(eviction, cuts)
	a.recording.changed.notify()

	log := a.logOf(eviction.Pool).With("backend", eviction.Backend, "force", eviction.Force, "evidence", eviction.Reason, "witness", eviction.Witness)
	if eviction.DryRun {
		log.Warn("would evict the backend and reset its connections, but the mode is not evict")
	} else {
		log.Warn("evicted the backend and reset its connections", "sockets", record.Sockets, "processes", fmt.Sprint(record.Processes), "took", time.Since(began).Round(time.Millisecond))
	}
	a.send(model.Evicted{Eviction: eviction, Sockets: record.Sockets, Failed: err != nil && !hidden, Error: record.Error, Multipath: multipathClient(cuts)})
}

func (a *agent) drain(ctx context.Context, eviction model.Eviction, target sockets.Target) ([]sockets.Cut, error) {
	policy := sockets.Policy{Spread: eviction.Spread, Deadline: a.timeOf(eviction.Deadline), Drain: true}
	if !eviction.Pool.Extra() { // the samples are of the apiserver's port alone
		policy.Evidence = a.evidence
	}
	moves, err := a.sockets().Move(ctx, target, policy)
	return moves.Cuts, err
}

// recordOf describes an eviction that began at that time and made these cuts.
func recordOf(began time.Time, eviction model.Eviction, cuts []sockets.Cut, err error) status.Eviction {
	record := status.Eviction{
		Time: began, Backend: eviction.Backend, Force: eviction.Force, Reason: eviction.Reason, Witness: eviction.Witness, DryRun: eviction.DryRun,
	}
	if err != nil {
		record.Error = err.Error()
	}
	reset := map[status.Process]int{}
	for _, cut := range cuts {
		if cut.Method == sockets.ByReset || cut.Method == sockets.WhenQuiet || cut.Method == sockets.Destroyed {
			record.Sockets++
			reset[status.Process{PID: cut.PID, Command: cut.Command}]++
			if eviction.Force == model.Paced && cut.Method != sockets.WhenQuiet {
				record.Interrupted++
			}
		}
	}
	record.Processes = status.TopProcesses(reset)
	return record
}

// multipathClient names a process whose connection was skipped because it uses MPTCP, if there is one.
func multipathClient(cuts []sockets.Cut) string {
	i := slices.IndexFunc(cuts, func(c sockets.Cut) bool { return c.Method == sockets.SkippedMultipath })
	if i < 0 {
		return ""
	}
	return fmt.Sprintf("%s[%d]", cuts[i].Command, cuts[i].PID)
}
