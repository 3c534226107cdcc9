package agent

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/apivip/apivip/controlplane/api/rootsocket"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/pause"
)

const listenRetry = 5 * time.Second

// takeOrders tries again and again, as a full disk has no room even for a socket.
func (a *agent) takeOrders(ctx context.Context) {
	for ctx.Err() == nil {
		if err := rootsocket.Serve(ctx, a.StateDir, a.forget); err != nil {
			a.Log.Debug("cannot take orders", "error", err)
			pause.For(ctx, listenRetry)
		}
	}
}

func (a *agent) forget(backend netip.AddrPort) (forgotten []netip.AddrPort, err error) {
	q := question{model.Forget{Backend: backend}, make(chan model.Plan, 1)}
	select {
	case a.questions <- q:
	case <-a.done:
		return nil, errors.New("the agent is stopping")
	}
	plan := <-q.answer
	if plan.Refusal != "" {
		return nil, errors.New(plan.Refusal)
	}
	for _, change := range plan.Changes {
		if change.To == "" {
			forgotten = append(forgotten, change.Backend)
		}
	}
	return forgotten, nil
}
