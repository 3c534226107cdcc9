package agent

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/decide"
	"github.com/apivip/apivip/controlplane/host/kubelet"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

const (
	kubeletFilesEvery = time.Second
	// To find kubelet takes a walk over the node's processes.
	findKubeletEvery = 30 * time.Second
)

// errRejoined ends a run of the agent, so that the next one starts with nothing from the old cluster.
var errRejoined = errors.New("kubelet's kubeconfig names another cluster than before")

// kubeletReading is what kubelet's files say, given this node's VIPs.
type kubeletReading struct {
	kubelet.Kubelet
	dialled  []netip.AddrPort // the VIPs that they name
	needsVIP bool             // one of those works only through apivip
}

func readKubelet(ctx context.Context, found kubelet.Kubelet, settings model.Settings, memory model.Memory) kubeletReading {
	k, own := kubeletReading{Kubelet: found}, decide.OwnVIPs(settings, memory)
	for _, use := range found.Dials(ctx, settings.Recalling(memory).VIPs(memory.Service)) {
		k.dialled = append(k.dialled, use.VIP)
		k.needsVIP = k.needsVIP || slices.Contains(own, use.VIP)
	}
	return k
}

func (a *agent) readKubelet(ctx context.Context, memory model.Memory) kubeletReading {
	found := kubelet.FindAgain(a.HostRoot, a.sockets().Cgroup, memory.Cluster.Kubeconfig)
	return readKubelet(ctx, found, a.config.Load().Settings, memory)
}

// recall returns the memory to start with. If the node has joined another cluster, that
// is nothing about the old one, and the routes that lead there leave the kernel.
func (a *agent) recall(ctx context.Context, memory model.Memory, rejoined bool) (model.Memory, kubeletReading, error) {
	k := a.readKubelet(ctx, memory)
	if !rejoined && !decide.Rejoined(memory, k.Cluster(), k.needsVIP) {
		return memory, k, nil
	}
	a.Log.Warn("forgetting the old backends: "+errRejoined.Error(), "before", memory.Cluster.Server, "now", k.Cluster().Server)
	return model.Memory{Steered: memory.Steered}, k, a.routes.Apply(nil)
}

// followKubelet looks for kubelet again when one of its files or the VIPs have changed, and now and then.
func (s *survey) followKubelet(ctx context.Context) {
	a := s.agent
	var (
		vips []netip.AddrPort
		due  time.Time
		k    kubeletReading
	)
	for ; ctx.Err() == nil; sleep(ctx, kubeletFilesEvery) {
		if !k.Changed() && slices.Equal(s.vips(), vips) && time.Now().Before(due) {
			continue
		}
		vips, due = s.vips(), time.Now().Add(findKubeletEvery)
		before, memory := k, a.latest.Load().Memory
		k = a.readKubelet(ctx, memory)
		if decide.Rejoined(memory, k.Cluster(), k.needsVIP) {
			a.stop(errRejoined)
			return
		}
		s.update(ctx, func() { s.takeKubelet(k) })
		if k.needsVIP != before.needsVIP || len(k.Kubeconfigs) != len(before.Kubeconfigs) || (k.Err == nil) != (before.Err == nil) {
			a.bootNeedChanged.notify()
		}
	}
}

// takeKubelet keeps what was last known wherever the files give no answer.
func (s *survey) takeKubelet(k kubeletReading) {
	unreadable := errors.Join(k.Err, k.CAErr)
	s.agent.warnings.Warn(problem.KubeletUnreadable, unreadable)
	s.kubelet = cmp.Or(k.Cgroup, s.kubelet) // it may be restarting
	s.left = k.Left
	s.cluster = decide.NextCluster(s.cluster, k.Cluster(), k.needsVIP)
	if k.Err == nil && !s.left {
		s.needed = nil
	}
	s.needed = append(without(s.needed, k.dialled), k.dialled...)
	if dials := k.Endpoint(); unreadable == nil || dials.CA != "" {
		s.agent.endpoints.set("kubelet", dials)
	} else {
		s.agent.endpoints.presume("kubelet", cmp.Or(dials, kubelet.EndpointAt(s.cluster.Server)))
	}
}
