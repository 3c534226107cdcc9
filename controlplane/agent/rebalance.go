package agent

import (
	"context"
	"fmt"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// followRebalance calls off the pass that is under way, and starts that of a new order.
func (a *agent) followRebalance(ctx context.Context, order model.Rebalance) {
	if a.stopRebalance != nil {
		a.stopRebalance()
	}
	if order == (model.Rebalance{}) {
		return
	}
	if !a.synced { // the kernel has other homes than the core means
		a.tasks.Go(func() { a.send(model.Rebalanced{Order: order}) })
		return
	}
	ctx, a.stopRebalance = context.WithTimeout(ctx, moveWithin)
	a.tasks.Go(func() {
		cuts, even, err := a.sockets().Rebalance(ctx, a.config.Load().Rebalance)
		if len(cuts) > 0 {
			record := recordOf(time.Now(), model.Eviction{}, cuts, nil)
			a.Log.Info("moved connections for balance", "sockets", record.Sockets, "processes", fmt.Sprint(record.Processes))
			a.metrics.Rebalanced(record.Sockets)
		}
		if err != nil {
			a.Log.Warn("cannot move all connections for balance", "error", err)
		}
		a.send(model.Rebalanced{Order: order, Even: even && err == nil})
	})
}
