package agent

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/apivip/apivip/controlplane/api/rootsocket"
	"github.com/apivip/apivip/controlplane/model"
)

const listenRetry = 5 * time.Second

// serveRootSocket tries again and again, as a full disk has no room even for a socket.
func (a *agent) serveRootSocket(ctx context.Context) {
	var logged string
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := rootsocket.Serve(ctx, a.StateDir, a.forget); err != nil && err.Error() != logged {
			logged = err.Error()
			a.Log.Warn("`apivip forget` cannot reach this agent; check that the state directory is writable and its disk has room", "error", err)
		}
	}, listenRetry)
}

func (a *agent) forget(backend netip.AddrPort) (forgotten []netip.AddrPort, err error) {
	req := request{model.Forget{Backend: backend}, make(chan model.Plan, 1)}
	select {
	case a.requests <- req:
	case <-a.done:
		return nil, errors.New("the agent is stopping; try again when it is back")
	}
	plan := <-req.reply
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
