package agent

import (
	"context"
	"time"

	"github.com/apivip/apivip/controlplane/cluster/discovery"
	"github.com/apivip/apivip/controlplane/host/kubelet"
	"github.com/apivip/apivip/controlplane/model"
)

// While the heartbeats relay the sources, the agent still looks for itself this often.
const relayedPoll = 10 * time.Minute

func (a *agent) cluster() discovery.Cluster {
	return discovery.Cluster{Conn: a.sources, Send: a.send, Warn: a.warnings.Warn}
}

// readSources follows them in the way that the core last asked for.
func (a *agent) readSources(ctx context.Context) {
	stop := func() {}
	for first := true; ; first = false {
		select {
		case <-ctx.Done():
			stop()
			return
		case reading := <-a.reading:
			stop()
			cluster := a.cluster()
			if reading == model.Relayed {
				cluster.Poll = relayedPoll
			}
			if first {
				a.readClusterInfo(ctx, reading)
			}
			// An agent that starts with nothing cannot wait. Any other change comes to all agents at once.
			cluster.Late = !first || reading == model.Relayed
			stop = discovery.Background(ctx, cluster.Run)
		}
	}
}

// readClusterInfo waits for its share of the spread on a worker that has just listed all sources.
func (a *agent) readClusterInfo(ctx context.Context, reading model.Reading) {
	cluster := a.cluster()
	cluster.Late = reading == model.Watched && !a.Heartbeat
	a.tasks.Go(func() {
		cluster.ClusterInfo(ctx, func(server string) { a.endpoints.set("kube-proxy", kubelet.EndpointAt(server)) })
	})
}
