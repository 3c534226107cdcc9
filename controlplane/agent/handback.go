package agent

import (
	"context"
	"net"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/host/kubelet"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// handBack has kubelet and kube-proxy returned to those adopted addresses at which the cluster
// answers without apivip. It returns when they have moved, or ctx ends; the move then goes on.
func (a *agent) handBack(ctx context.Context) error {
	var adopted []netip.AddrPort
	for _, adoption := range a.latest.Load().Adoptions {
		if adoption.Refusal == "" || adoption.Refusal == problem.HandedBack {
			adopted = append(adopted, adoption.Address)
		}
	}
	dialer := &net.Dialer{Timeout: dialTimeout, Control: a.routes.Bypass}
	working := kubelet.Find(a.HostRoot, a.sockets().Cgroup).WhereClusterAnswers(context.WithoutCancel(ctx), dialer, adopted)
	plan, err := a.request(model.HandBackWanted{VIPs: working})
	if err != nil {
		return err
	}
	for latest := &plan; slices.ContainsFunc(latest.Moves, func(m model.MoveOrder) bool { return m.Purpose == model.HandBack }); latest = a.latest.Load() {
		if sleep(ctx, recordSettles); ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return nil
}
