package agent

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/host/clock"
	"github.com/apivip/apivip/controlplane/host/kubelet"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

const handBackPoll = 250 * time.Millisecond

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
