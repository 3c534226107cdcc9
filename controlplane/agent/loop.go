package agent

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

func (a *agent) loop(ctx context.Context) {
	defer a.prober.Keep(nil)
	defer a.moveWatches(model.Watches{})

	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		req := request{event: model.Tick{}}
		select {
		case <-ctx.Done():
			return
		case req.event = <-a.events:
		case req = <-a.requests:
		case <-timer.C:
		}
		plan := a.core.Step(a.now(), req.event)
		a.execute(ctx, &plan)
		if req.reply != nil {
			req.reply <- plan
		}
		timer.Reset(min(plan.Wake.Sub(a.now()), onTheSecond(time.Second)))
	}
}

func (a *agent) execute(ctx context.Context, plan *model.Plan) {
	a.renew()
	a.applyRoutes(plan)

	for _, eviction := range plan.Evictions {
		a.startEviction(ctx, eviction, plan)
	}
	a.drains.follow(ctx, plan.Paced, func(ctx context.Context, order model.Eviction) { a.startEviction(ctx, order, plan) })
	a.moves.follow(ctx, plan.Moves, func(ctx context.Context, order model.MoveOrder) { a.startMove(ctx, order, plan) })
	before := a.latest.Swap(plan) // the probes read it, for which addresses are trusted
	if order := plan.Comparison; len(order.Backends) > 0 {
		a.tasks.Go(func() { a.send(a.prober.Compare(ctx, order)) })
	}
	for _, p := range plan.Probes {
		a.tasks.Go(func() { a.probe(ctx, p) })
	}
	if a.writer != nil {
		a.writer.Set(plan.Heartbeat)
	}
	a.moveWatches(plan.Watches)

	if plan.TurnGiven {
		a.turns.given.notify()
	}
	if plan.Watches.Sources != before.Watches.Sources {
		a.reading.put(plan.Watches.Sources)
	}
	if !plan.Memory.Equal(before.Memory) {
		a.toSave.put(plan.Memory)
	}
	if !slices.Equal(plan.Memory.Service, before.Memory.Service) || !slices.Equal(plan.Memory.Answers, before.Memory.Answers) {
		a.newVIPs.notify()
	}
	if len(plan.Changes) > 0 || plan.Informed != before.Informed {
		a.endpoints.again.notify()
	}
	if len(plan.Changes) > 0 || !slices.EqualFunc(plan.Routes, before.Routes, model.Route.Equal) || plan.Mode != before.Mode || !slices.Equal(plan.Adoptions, before.Adoptions) {
		a.tracking.toSweep.notify()
		a.recording.changed.notify()
		a.logAdoptions(before, plan)
	}
	if len(plan.Changes) > 0 {
		a.prober.Keep(slices.Concat(plan.Backends, plan.Extras))
	}
	if !slices.EqualFunc(plan.Backends, before.Backends, func(a, b model.Backend) bool { return a.Node == b.Node && a.State == b.State && a.Drain == b.Drain }) {
		a.serversChanged.notify()
		a.recording.changed.notify()
	}
	for _, change := range plan.Changes {
		a.logChange(ctx, change)
	}
	if r := plan.Heartbeat.Report; r != before.Heartbeat.Report && r.Sequence != 0 {
		a.Log.Info("heartbeat changed", "backend", r.Address, "state", r.Health, "reason", r.Cause)
	}
	a.warnings.Replace(before.Warnings, plan.Warnings)
}

func (a *agent) probe(ctx context.Context, p model.Probe) {
	run := a.prober.Run
	if p.Check.OfEtcd() {
		run = a.etcd.Run
	}
	outcome := run(ctx, p)
	if a.Heartbeat && p.Check == model.Handshake && outcome.Result == model.Hung {
		outcome.Quiet, _ = sockets.LastSent(p.Backend.Port()) // where sockets cannot be listed, there is a warning of its own
	}
	a.metrics.Probed(outcome)
	a.Log.Debug("probed", "backend", p.Backend, "check", p.Asks(), "result", outcome.Result, "took", outcome.Took, "detail", outcome.Detail)
	a.send(outcome)
}

func (a *agent) moveWatches(watches model.Watches) {
	a.sources.Spread(watches.Spread)
	for i, conn := range a.watchConns {
		conn.Move(watches.Via[i], watches.Heartbeats[i])
	}
}

// renew keeps the lease, in mode observe too: there the VIPs are to stay as they
// are. The loop wakes every second, and the lease ends if it gets stuck.
func (a *agent) renew() {
	if time.Since(a.renewed) < time.Second/2 {
		return
	}
	a.renewed = time.Now()
	a.warnings.Warn(problem.KernelLease, a.routes.Renew())
}

// applyRoutes tries again with every plan for as long as it fails.
func (a *agent) applyRoutes(plan *model.Plan) {
	var stale error
	if plan.Mode == model.Observe && len(a.applied) > 0 {
		stale = errors.New("VIPs from an earlier mode still steer dials, but mode observe does not update their backends")
	}
	a.warnings.Warn(problem.StaleVIPs, stale)
	if plan.Mode == model.Observe {
		return
	}

	if !a.synced || !slices.EqualFunc(plan.Routes, a.applied, model.Route.Equal) {
		err := a.routes.Apply(plan.Routes)
		a.warnings.Warn(problem.KernelMaps, err)
		if a.synced = err == nil; !a.synced {
			return
		}
		if !slices.Equal(served(plan.Routes), served(a.applied)) {
			a.hooks.recheck()
		}
		a.packets.recheck()
		a.applied = plan.Routes
	}
	if plan.Informed && !a.hooks.filled.Swap(true) {
		a.hooks.recheck()
	}
}

// served returns the VIPs that lead somewhere.
func served(routes []model.Route) []netip.AddrPort {
	var vips []netip.AddrPort
	for _, route := range routes {
		if len(route.Node) > 0 {
			vips = append(vips, route.VIP)
		}
	}
	return vips
}

func (a *agent) logChange(ctx context.Context, change model.Change) {
	a.metrics.Changed(change)
	level := slog.LevelInfo
	if change.To == model.Down || change.To == model.Removed {
		level = slog.LevelWarn
	}
	a.logOf(change.Pool).Log(ctx, level, "backend changed state", "backend", change.Backend,
		"from", cmp.Or(change.From, "unknown"), "to", cmp.Or(change.To, "forgotten"), "evidence", change.Reason)
}

func (a *agent) logAdoptions(before, now *model.Plan) {
	observing := now.Mode == model.Observe
	for _, adoption := range now.Adoptions {
		switch log := a.Log.With("address", adoption.Address, "name", adoption.Name); {
		case slices.Contains(before.Adoptions, adoption) && observing == (before.Mode == model.Observe):
		case adoption.Refusal == "" && observing:
			log.Info("would adopt an endpoint, but mode observe changes nothing")
		case adoption.Refusal == "":
			log.Info("adopted an endpoint")
		default:
			log.Info("leaving an endpoint alone", "reason", adoption.Refusal)
		}
	}
}

func (a *agent) logOf(pool model.Pool) *slog.Logger {
	if pool.Extra() {
		return a.Log.With("of", pool.String())
	}
	return a.Log
}

// A request is an event whose sender waits for the plan that follows from it.
type request struct {
	event model.Event
	reply chan model.Plan
}

func (a *agent) request(event model.Event) (model.Plan, error) {
	req := request{event, make(chan model.Plan, 1)}
	select {
	case a.requests <- req:
		return <-req.reply, nil
	case <-a.done:
		return model.Plan{}, errors.New("the agent is stopping; try again when it is back")
	}
}
