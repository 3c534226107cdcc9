package agent

import (
	"context"
	"time"

	"github.com/apivip/apivip/controlplane/cluster/discovery"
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
			// An agent that starts with nothing cannot wait. Any other change comes to all agents at once.
			cluster.Late = !first || reading == model.Relayed
			stop = discovery.Background(ctx, cluster.Run)
		}
	}
}
