package agent

import (
	"cmp"
	"context"
	"log/slog"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
)

// logNews logs what is new in a plan.
func logNews(ctx context.Context, log *slog.Logger, before, now *model.Plan) {
	logAdoptions(log, before, now)
	for _, change := range now.Changes {
		logChange(ctx, log, change)
	}
	if e := now.Etcd.Status; e.State != before.Etcd.Status.State || e.Borrowing() && e.Through != before.Etcd.Status.Through {
		log.Info("etcd failover changed state", "state", e.State, "through", e.Through, "reason", e.Reason)
	}
	if r := now.Heartbeat.Report; r != before.Heartbeat.Report && r.Sequence != 0 {
		log.Info("heartbeat changed", "backend", r.Address, "state", r.Health, "reason", r.Cause)
	}
}

func logChange(ctx context.Context, log *slog.Logger, change model.Change) {
	level := slog.LevelInfo
	if change.To == model.Down || change.To == model.Removed {
		level = slog.LevelWarn
	}
	logOf(log, change.Pool).Log(ctx, level, "backend changed state", "backend", change.Backend,
		"from", cmp.Or(change.From, "unknown"), "to", cmp.Or(change.To, "forgotten"), "evidence", change.Reason)
}

func logAdoptions(log *slog.Logger, before, now *model.Plan) {
	observing := now.Mode == model.Observe
	for _, adoption := range now.Adoptions {
		if slices.Contains(before.Adoptions, adoption) && observing == (before.Mode == model.Observe) {
			continue
		}
		log := log.With("address", adoption.Address, "name", adoption.Name)
		switch {
		case adoption.Refusal == "" && observing:
			log.Info("would adopt an endpoint, but mode observe changes nothing")
		case adoption.Refusal == "":
			log.Info("adopted an endpoint")
		default:
			log.Info("leaving an endpoint alone", "reason", adoption.Refusal)
		}
	}
}

func logOf(log *slog.Logger, pool model.Pool) *slog.Logger {
	if pool.Extra() {
		return log.With("of", pool.String())
	}
	return log
}
