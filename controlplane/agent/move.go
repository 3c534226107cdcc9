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

var moveMessages = map[model.Purpose]string{
	model.Protect:  "moved connections that were made before their address was steered",
	model.Unstick:  "moved connections off a load balancer that has stopped answering",
	model.Balance:  "moved connections for balance",
	model.HandBack: "moved connections back to their load balancer",
	model.Renumber: "reset connections from an address that this node has lost",
}

func (c cutter) move(ctx context.Context, order model.MoveOrder, at *snapshot) model.Moved {
	if !at.routed { // a new dial would not go where the core intends
		return model.Moved{Order: order}
	}
	moves, err := c.cutFor(ctx, order, at)
	record := recordOf(time.Now(), model.Eviction{}, moves.Cuts, nil)
	if record.Sockets > 0 {
		c.log.Info(moveMessages[order.Purpose], "sockets", record.Sockets, "processes", fmt.Sprint(record.Processes))
	}
	if order.Purpose == model.Balance {
		c.metrics.Rebalanced(record.Sockets)
	}
	failed := err != nil && !errors.Is(err, sockets.ErrHidden) // which has a warning of its own
	if failed {
		c.log.Warn("cannot move all connections", "purpose", order.Purpose, "error", err)
	}
	return model.Moved{Order: order, Sockets: record.Sockets, Finished: moves.Finished && !failed}
}

func (c cutter) cutFor(ctx context.Context, order model.MoveOrder, at *snapshot) (sockets.Moves, error) {
	node, commands := c.sockets.node(), at.config.Rebalance
	policy := sockets.Policy{Spread: order.Spread, Deadline: c.timeOf(order.Deadline), Evidence: c.evidence}
	switch order.Purpose {
	case model.Balance:
		return node.Rebalance(ctx, commands, policy, func(connections []model.Connection) sockets.Surplus {
			return decide.NewSurplus(c.node, order, at.Backends, connections)
		})
	case model.HandBack:
		return node.Move(ctx, sockets.SteeredFrom(order.VIP, model.Daemons()), policy)
	case model.Renumber:
		cuts, err := node.ResetFrom(order.Source)
		return sockets.Moves{Cuts: cuts, Finished: true}, err
	case model.Unstick:
		cuts, err := node.Reset(sockets.EarlyTo(order.VIP, commands))
		return sockets.Moves{Cuts: cuts, Finished: true}, err
	default:
		return node.Move(ctx, sockets.EarlyTo(order.VIP, commands), policy)
	}
}

// evidence is the latest plan's, for a connection to the apiservers.
func (c cutter) evidence(backend netip.AddrPort) sockets.Evidence {
	plan := c.latest()
	known := plan.AnyServer
	if i := slices.IndexFunc(plan.Backends, func(b model.Backend) bool { return b.Address == backend }); i >= 0 {
		known = plan.Backends[i].Evidence
	}
	evidence := sockets.Evidence{Sampled: known.Sampled, Quick: known.Quick}
	if known.EndedBefore != 0 {
		evidence.EndedBefore, evidence.AsOf = c.timeOf(known.EndedBefore), c.timeOf(known.AsOf)
	}
	return evidence
}
