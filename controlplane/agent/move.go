package agent

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/decide"
	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
)

// jobs are the orders of one kind that are under way, each with the means to call it off.
type jobs[Order comparable] map[Order]context.CancelFunc

// follow starts the orders that are new, and calls off those that are no longer wanted.
func (j jobs[Order]) follow(ctx context.Context, wanted []Order, start func(context.Context, Order)) {
	for order, cancel := range j {
		if !slices.Contains(wanted, order) {
			cancel()
			delete(j, order)
		}
	}
	for _, order := range wanted {
		if j[order] == nil {
			ctx, cancel := context.WithCancel(ctx)
			j[order] = cancel
			start(ctx, order)
		}
	}
}

var moveMessages = map[model.Purpose]string{
	model.Protect:  "moved connections that were made before their address was steered",
	model.Unstick:  "moved connections off a load balancer that has stopped answering",
	model.Balance:  "moved connections for balance",
	model.HandBack: "moved connections back to their load balancer",
}

func (a *agent) startMove(ctx context.Context, order model.MoveOrder, plan *model.Plan) {
	routed := a.synced // or a redial would not go where the core means
	a.tasks.Go(func() {
		if !routed {
			a.send(model.Moved{Order: order})
			return
		}
		moves, err := a.move(ctx, order, plan)
		record := recordOf(time.Now(), model.Eviction{}, moves.Cuts, nil)
		if record.Sockets > 0 {
			a.Log.Info(moveMessages[order.Purpose], "sockets", record.Sockets, "processes", fmt.Sprint(record.Processes))
			a.recording.changed.notify()
		}
		if order.Purpose == model.Balance {
			a.metrics.Rebalanced(record.Sockets)
		}
		failed := err != nil && !errors.Is(err, sockets.ErrHidden) // which has a warning of its own
		if failed {
			a.Log.Warn("cannot move all connections", "purpose", order.Purpose, "error", err)
		}
		if ctx.Err() == nil {
			a.send(model.Moved{Order: order, Sockets: record.Sockets, Finished: moves.Finished && !failed})
		}
	})
}

func (a *agent) move(ctx context.Context, order model.MoveOrder, plan *model.Plan) (sockets.Moves, error) {
	node, commands := a.sockets(), a.config.Load().Rebalance
	policy := sockets.Policy{Spread: order.Spread, Deadline: a.timeOf(order.Deadline), Evidence: a.evidence}
	switch order.Purpose {
	case model.Balance:
		return node.Rebalance(ctx, commands, policy, func(connections []model.Connection) sockets.Surplus {
			return decide.NewSurplus(a.NodeName, order, plan.Backends, connections)
		})
	case model.HandBack:
		return node.Move(ctx, sockets.SteeredFrom(order.VIP, model.Daemons()), policy)
	case model.Unstick:
		cuts, err := node.Reset(sockets.EarlyTo(order.VIP, commands))
		return sockets.Moves{Cuts: cuts, Finished: true}, err
	default:
		return node.Move(ctx, sockets.EarlyTo(order.VIP, commands), policy)
	}
}

// evidence is the latest plan's, for a connection to the apiservers.
func (a *agent) evidence(backend netip.AddrPort) sockets.Evidence {
	plan := a.latest.Load()
	known := plan.AnyServer
	if i := slices.IndexFunc(plan.Backends, func(b model.Backend) bool { return b.Address == backend }); i >= 0 {
		known = plan.Backends[i].Evidence
	}
	evidence := sockets.Evidence{Sampled: known.Sampled, Quick: known.Quick}
	if known.EndedBefore != 0 {
		evidence.EndedBefore, evidence.AsOf = a.timeOf(known.EndedBefore), a.timeOf(known.AsOf)
	}
	return evidence
}

// timeOf is the inverse of now.
func (a *agent) timeOf(i model.Instant) time.Time {
	return a.started.Add(time.Duration(i) - time.Second)
}
