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

// serveRootSocket keeps retrying, because the socket cannot be created while the disk is full.
func (a *agent) serveRootSocket(ctx context.Context) {
	var logged string
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := rootsocket.Serve(ctx, a.StateDir, rootsocket.Agent{Forget: a.forget, HandBack: a.handBack}); err != nil && err.Error() != logged {
			logged = err.Error()
			a.Log.Warn("`apivip forget` cannot reach this agent; check that the state directory is writable and its disk has room", "error", err)
		}
	}, listenRetry)
}

func (a *agent) forget(backend netip.AddrPort) (forgotten []netip.AddrPort, err error) {
	plan, err := a.inbox.request(message{event: model.Forget{Backend: backend}})
	if err != nil {
		return nil, err
	}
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
