package agent

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/api/metrics"
	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/cluster/discovery"
	"github.com/apivip/apivip/controlplane/cluster/endpoint"
	"github.com/apivip/apivip/controlplane/cluster/probe"
	"github.com/apivip/apivip/controlplane/decide"
	"github.com/apivip/apivip/controlplane/decide/chores"
	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/host/kubelet"
	"github.com/apivip/apivip/controlplane/host/state"
	"github.com/apivip/apivip/controlplane/kernel/packets"
	"github.com/apivip/apivip/controlplane/kernel/routes"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
	"github.com/apivip/apivip/maps"
)

// newCore builds the core from what earlier agents left on disk and in the kernel.
func (a *agent) newCore(ctx context.Context, cfg config.Config, credentials *client.Credentials, sawRejoin bool) (*kubeletFollower, error) {
	var err error
	a.routes, err = routes.New(a.pins.Maps())
	if err != nil {
		return nil, err
	}
	store, memory, damage := state.Open(a.StateDir)
	a.warnings.Warn(problem.StateUnreadable, damage)

	files := kubeletFiles{hostRoot: a.HostRoot, sockets: a.sockets}
	k := files.read(ctx, cfg.Settings, memory)
	belongs := k.belonging(ctx, memory)
	if sawRejoin || belongs == rejoined {
		if err := a.leave(memory.Cluster, k.Cluster(), credentials); err != nil {
			return nil, err
		}
		memory, belongs = model.Memory{Steered: memory.Steered}, stayed
	}
	a.applied, err = routes.Routes(a.pins.Maps())
	if err != nil {
		return nil, err
	}
	memory.Answers = append(memory.Answers, newAnswers(cfg.Settings.NamedVIPs, memory.Answers)...)
	follower := &kubeletFollower{files: files, latest: a.latest.Load, send: a.inbox.send, warn: a.warnings.Warn, bootNeedChanged: newWakeup()}
	follower.begin(memory, k, belongs)

	start := decide.Start{Now: a.now(), Seed: rand.Uint64(), Settings: cfg.Settings, Memory: memory, Inherited: a.applied, Node: a.NodeName}
	if a.Heartbeat {
		start.Incarnation = fmt.Sprintf("%016x", rand.Uint64())
	}
	start.Chores = chores.New(chores.Start{
		Now: start.Now, Epoch: a.zero, Seed: rand.Uint64(), Node: a.NodeName, ControlPlane: a.Heartbeat,
		Settings: cfg.Settings, Commands: cfg.Rebalance, Kubelet: follower.known, Memory: memory, Damaged: damage != nil,
	})
	a.core = decide.New(start)
	a.saver = &saver{dir: a.StateDir, warn: a.warnings.Warn, store: store, latest: memory}
	a.latest.Store(&snapshot{Plan: model.Plan{Mode: cfg.Settings.Mode, Memory: memory, Wake: start.Now}, config: &cfg})
	return follower, nil
}

// leave takes the old cluster's routes out of the kernel. It fails if the agent's own credentials
// would lead it back there. The state file then still names the old cluster, so the next start fails too.
func (a *agent) leave(before, now model.KubeletCluster, credentials *client.Credentials) error {
	a.Log.Warn("forgetting the old backends: "+errRejoined.Error(), "before", before.Server, "now", now.Server)
	if err := a.routes.Apply(nil); err != nil {
		return err
	}
	own := kubelet.KeysOf(credentials.CA())
	if decide.OtherKeys(own, now.Keys) && !decide.OtherKeys(own, before.Keys) {
		return fmt.Errorf("kubelet has joined another cluster, but the agent's credentials are still for %s: give the agent a kubeconfig for the new cluster", before.Server)
	}
	return nil
}

// connect builds all that a plan is carried out with, and starts to serve the status.
func (a *agent) connect(ctx context.Context, credentials *client.Credentials) error {
	warn := a.warnings.Warn
	dialer := client.Dialer{Credentials: credentials, Bypass: a.routes.Bypass}
	dialer.Doubted = func(ip netip.Addr) bool { return !slices.Contains(a.latest.Load().Trusted, ip) }
	a.direct = &net.Dialer{Timeout: dialTimeout, Control: a.routes.Bypass}
	a.prober = probe.New(dialer, a.inbox.send)
	a.watchConns = [2]*client.WatchConn{client.NewWatchConn(dialer), client.NewWatchConn(dialer)}
	a.sources = a.watchConns[0].Share()
	a.hooks = &hooks{
		sockets: a.sockets, routes: a.routes, packets: a.packets,
		latest: a.latest.Load, send: a.inbox.send, warn: warn, log: a.Log, tasks: &a.tasks, again: newWakeup(),
	}
	a.metrics = metrics.New(a.report, a.pins.Maps().SocketCounters)
	a.metrics.AddPacketPath(func() (maps.PacketCounters, error) { return packets.Counters(a.BPFFS) })
	if err := a.serve(ctx); err != nil {
		return err
	}
	a.startHeartbeats(ctx, a.latest.Load().config.Etcd, dialer)

	if err := a.pins.Maps().SteerNewPods(); err != nil {
		a.Log.Warn("cannot clear an earlier verdict on blocked pods, so new pods may not be steered", "error", err)
	}
	all := &workers{
		probes:    probes{prober: a.prober, etcd: a.etcd, metrics: a.metrics, log: a.Log},
		cutter:    cutter{epoch: a.epoch, node: a.NodeName, sockets: a.sockets, latest: a.latest.Load, history: &a.history, metrics: a.metrics, log: a.Log},
		sockets:   a.sockets,
		surveyor:  surveyor{dialer: dialer, direct: a.direct, sockets: a.sockets, warn: warn},
		inspector: &inspector{endpoint.Inspector{Dialer: dialer}},
		sources:   &sources{cluster: a.cluster()},
		saver:     a.saver,
		recorder:  recorder{node: a.NodeName, conn: a.sources, sockets: a.sockets, report: a.report, warn: warn},
	}
	a.runner = newRunner(all.work, a.inbox, &a.tasks)
	return nil
}

// startAdapters starts those that follow the node for as long as the agent runs.
func (a *agent) startAdapters(ctx context.Context, follower *kubeletFollower, stop context.CancelCauseFunc) {
	a.tasks.Go(func() { stop(follower.follow(ctx)) })
	a.tasks.Go(func() { a.serveRootSocket(ctx) })
	a.tasks.Go(func() { discovery.Locate(ctx, a.inbox.send) })
	a.tasks.Go(func() { a.hooks.keep(ctx) })
	a.tasks.Go(func() { a.packets.keep(ctx) })
	a.tasks.Go(func() { a.warnings.Warn(problem.KernelEvents, a.routes.Hints(ctx, a.inbox.send)) })
	if a.InstallRestore {
		in := installer{
			places: a.Places, kubelet: follower.files, needChanged: follower.bootNeedChanged,
			working: a.working, latest: a.latest.Load, warn: a.warnings.Warn, log: a.Log,
		}
		a.tasks.Go(func() { in.keep(ctx) })
	}
}
