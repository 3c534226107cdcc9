package agent

import (
	"context"
	"sync"
	"time"

	"github.com/apivip/apivip/controlplane/cluster/discovery"
	"github.com/apivip/apivip/controlplane/host/kubelet"
	"github.com/apivip/apivip/controlplane/model"
)

// While the heartbeats relay the sources, the agent still lists them itself this often.
const relayedPoll = 10 * time.Minute

// sources reads what the cluster says about its apiservers.
type sources struct {
	cluster discovery.Cluster
	reading sync.Mutex // makes a new reader wait until the cancelled one has reported the end of its watches
}

func (s *sources) read(ctx context.Context, task model.ReadSources) {
	s.reading.Lock()
	defer s.reading.Unlock()
	if ctx.Err() != nil {
		return
	}
	cluster := s.cluster
	cluster.Late = task.Late
	if task.Reading == model.Relayed {
		cluster.Poll = relayedPoll
	}
	cluster.Run(ctx)
}

func (s *sources) readClusterInfo(ctx context.Context, task model.ReadClusterInfo, send func(model.Event)) {
	cluster := s.cluster
	cluster.Late = task.Late
	cluster.ClusterInfo(ctx, func(server string) {
		send(model.KubeProxyFound{Server: kubelet.EndpointAt(server)})
	})
}
