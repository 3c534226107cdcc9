package agent

import (
	"context"
	"sync"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
)

// turns lines up the requests that wait for room in the core's budget.
type turns struct {
	mu    sync.Mutex // held by the one whose turn is next
	given wakeup
}

// inTurn makes one request, through the backend that the agent watches.
func (a *agent) inTurn(ctx context.Context, request func(context.Context, *client.Client) error) error {
	a.turns.mu.Lock()
	a.send(model.TurnWanted{})
	select {
	case <-a.turns.given:
	case <-ctx.Done():
	}
	a.turns.mu.Unlock()
	return a.ask(ctx, request)
}

func (a *agent) ask(ctx context.Context, request func(context.Context, *client.Client) error) error {
	err := context.Canceled // if there is no backend before ctx ends
	a.sources.Use(ctx, func(ctx context.Context, api *client.Client) { err = request(ctx, api) })
	return err
}
