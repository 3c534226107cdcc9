package agent

import (
	"context"
	"fmt"

	"github.com/apivip/apivip/controlplane/model"
)

// workers has one for each kind of task. None of them decides when to run, or what follows.
type workers struct {
	probes    probes
	cutter    cutter
	sockets   *nodeSockets
	surveyor  surveyor
	inspector *inspector
	sources   *sources
	followers *followers
	hooks     *hooks
	files     hostFiles
	saver     *saver
	recorder  recorder
	failover  etcdFailover
}

// work is a worker.
func (w *workers) work(ctx context.Context, task model.Task, at *snapshot, send func(model.Event)) {
	switch task := task.(type) {
	case model.Probe:
		send(w.probes.run(ctx, task))
	case model.Comparison:
		send(w.probes.prober.Compare(ctx, task))
	case model.Eviction:
		send(w.cutter.evict(ctx, task, at))
	case model.MoveOrder:
		send(w.cutter.move(ctx, task, at))
	case model.CheckHooks:
		send(w.hooks.check(task, at, send))
	case model.ApplyPackets:
		send(w.hooks.applyPackets(at))
	case model.CollectFlows:
		send(w.hooks.collectFlows())
	case model.WatchCgroups:
		w.hooks.watchCgroups(ctx, task, send)
	case model.WatchLinks:
		w.hooks.watchLinks(ctx, send)
	case model.ReadKubelet:
		w.files.followKubelet(ctx, task, at, send)
	case model.Install:
		send(w.files.install(ctx, task, at))
	case model.FindAPIServer:
		send(w.failover.find(task))
	case model.AskMember:
		send(w.failover.members.Ask(ctx, task))
	case model.CutEtcd:
		send(w.failover.cut(ctx, task))
	case model.Sweep:
		send(w.sockets.sweep(task))
	case model.Survey:
		send(w.surveyor.survey(task))
	case model.TryVIPs:
		send(w.surveyor.try(ctx, task))
	case model.ResolveServers:
		resolveServers(ctx, task, send)
	case model.Inspect:
		send(w.inspector.inspect(ctx, task))
	case model.CheckSilence:
		send(w.inspector.checkSilence(ctx, task))
	case model.ReadSources:
		w.sources.read(ctx, task)
	case model.ReadClusterInfo:
		w.sources.readClusterInfo(ctx, task, send)
	case followSeeds:
		w.followers.seeds(ctx, task, send)
	case followNames:
		w.followers.names(ctx, task, send)
	case followService:
		w.sources.cluster.FollowService(ctx, model.Pool(task))
	case model.Save:
		send(w.saver.save(ctx, task.Memory))
	case model.ReadNode:
		send(w.recorder.readNode(ctx))
	case model.DraftRecord:
		send(w.recorder.draft(task))
	case model.WriteRecord:
		send(w.recorder.write(ctx, task))
	case model.Announce:
		send(w.recorder.announce(ctx, task))
	default:
		panic(fmt.Sprintf("no worker takes a %T", task))
	}
}
