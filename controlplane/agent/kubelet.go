package agent

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"reflect"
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
	inDoubt  bool             // a name does not resolve, so it is only presumed to be a VIP
}

// belonging says whether the node is still in the cluster that the agent remembers.
type belonging int

const (
	stayed belonging = iota
	// undecided keeps all that is remembered. The new server may be a typing error, or its name may not resolve.
	undecided
	rejoined
)

func (k kubeletReading) belonging(ctx context.Context, memory model.Memory) belonging {
	now := k.Cluster()
	switch {
	case !decide.Rejoined(memory, now, k.needsVIP && !k.inDoubt):
		return stayed
	case k.needsVIP:
		return undecided
	case decide.OtherKeys(memory.Cluster.Keys, now.Keys) || k.ServerAnswers(ctx, &net.Dialer{}):
		return rejoined
	}
	return undecided
}

func (k kubeletReading) unreadable() error { return errors.Join(k.Err, k.CAErr) }

func readKubelet(ctx context.Context, found kubelet.Kubelet, settings model.Settings, memory model.Memory) kubeletReading {
	k, own := kubeletReading{Kubelet: found}, decide.OwnVIPs(settings, memory)
	for _, use := range found.Dials(ctx, settings.Recalling(memory).VIPs(memory.Service)) {
		k.dialled = append(k.dialled, use.VIP)
		k.needsVIP = k.needsVIP || slices.Contains(own, use.VIP)
		k.inDoubt = k.inDoubt || use.InDoubt
	}
	return k
}

// kubeletFiles reads kubelet's files for a running agent.
type kubeletFiles struct {
	hostRoot string
	sockets  *nodeSockets
}

func (f kubeletFiles) read(ctx context.Context, settings model.Settings, memory model.Memory) kubeletReading {
	return readKubelet(ctx, kubelet.FindAgain(f.hostRoot, f.sockets.cgroup(), memory.Cluster.Kubeconfig), settings, memory)
}

// kubeletFollower tells the core what kubelet's files say.
type kubeletFollower struct {
	files           kubeletFiles
	latest          func() *snapshot
	send            func(model.Event)
	warn            model.Warner
	bootNeedChanged wakeup

	known model.KubeletRead
}

// begin starts from what the last agent knew, and a first reading.
func (f *kubeletFollower) begin(memory model.Memory, k kubeletReading, belongs belonging) {
	f.known = model.KubeletRead{Cgroup: memory.KubeletCgroup, Cluster: memory.Cluster}
	for _, vip := range memory.VIPs {
		if vip.Needed {
			f.known.VIPs = append(f.known.VIPs, vip.Address)
		}
	}
	f.take(k, belongs)
	if k.unreadable() != nil {
		f.known.Server = cmp.Or(k.Endpoint(), kubelet.EndpointAt(f.known.Cluster.Server))
	}
}

// follow looks for kubelet again when one of its files or the VIPs have changed, and now and then.
// It returns errRejoined if the node has joined another cluster, and otherwise runs until ctx ends.
func (f *kubeletFollower) follow(ctx context.Context) error {
	var (
		vips []netip.AddrPort
		due  time.Time
		k    kubeletReading
	)
	for ; ctx.Err() == nil; idle(ctx, kubeletFilesEvery) {
		at := f.latest()
		current := at.settings().VIPs(at.Memory.Service)
		if !k.Changed() && slices.Equal(current, vips) && time.Now().Before(due) {
			continue
		}
		vips, due = current, time.Now().Add(findKubeletEvery)
		before, knownBefore := k, f.known
		k = f.files.read(ctx, at.config.Settings, at.Memory)
		belongs := k.belonging(ctx, at.Memory)
		if ctx.Err() != nil {
			break
		}
		if belongs == rejoined {
			return errRejoined
		}
		f.take(k, belongs)
		if !reflect.DeepEqual(f.known, knownBefore) {
			f.send(f.known)
		}
		if k.needsVIP != before.needsVIP || len(k.Kubeconfigs) != len(before.Kubeconfigs) || (k.Err == nil) != (before.Err == nil) {
			f.bootNeedChanged.notify()
		}
	}
	return ctx.Err()
}

// take keeps what was last known wherever the files give no answer.
func (f *kubeletFollower) take(k kubeletReading, belongs belonging) {
	f.warn(problem.KubeletUnreadable, k.unreadable())
	known := &f.known
	known.Cgroup = cmp.Or(k.Cgroup, known.Cgroup) // kubelet may be restarting
	known.Left = k.Left
	if belongs == stayed {
		known.Cluster = decide.NextCluster(known.Cluster, k.Cluster(), k.needsVIP)
	}
	if k.Err == nil && len(k.Kubeconfigs) > 0 {
		known.VIPs = nil
	}
	known.VIPs = append(without(known.VIPs, k.dialled), k.dialled...)
	// A kubelet that runs on without its file still dials the same server.
	if server := k.Endpoint(); k.Left || server.CA != "" || k.unreadable() == nil && len(k.Kubeconfigs) > 0 {
		known.Server = model.DaemonServer(server)
	}
}
