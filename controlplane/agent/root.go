package agent

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/apivip/apivip/controlplane/api/rootsocket"
	"github.com/apivip/apivip/controlplane/host/clock"
	"github.com/apivip/apivip/controlplane/host/kubelet"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

const (
	listenRetry  = 5 * time.Second
	handBackPoll = 250 * time.Millisecond
)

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

// handBack moves kubelet and kube-proxy back to each adopted address at which the cluster answers
// without apivip, and waits until they have moved. If ctx ends first, the move still goes on.
func (a *agent) handBack(ctx context.Context) error {
	var adopted []netip.AddrPort
	for _, adoption := range a.latest.Load().Adoptions {
		if adoption.Refusal == "" || adoption.Refusal == problem.HandedBack {
			adopted = append(adopted, adoption.Address)
		}
	}
	working := kubelet.Find(a.HostRoot, a.sockets.cgroup()).WhereClusterAnswers(context.WithoutCancel(ctx), a.direct, adopted)
	latest, err := a.inbox.request(message{event: model.HandBackWanted{VIPs: working}})
	if err != nil {
		return err
	}
	for ; slices.ContainsFunc(latest.Moves, func(m model.MoveOrder) bool { return m.Purpose == model.HandBack }); latest = a.latest.Load() {
		clock.Sleep(ctx, handBackPoll)
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return nil
}
