package agent

import (
	"context"
	"slices"

	"github.com/apivip/apivip/controlplane/cluster/discovery"
	"github.com/apivip/apivip/controlplane/model"
)

// services follows the Services behind extra VIPs, as configs come and go.
type services struct {
	cluster discovery.Cluster
	stops   map[model.Pool]func()
}

func newServices(cluster discovery.Cluster) *services {
	return &services{cluster: cluster, stops: map[model.Pool]func(){}}
}

// follow is not safe for concurrent use. The core must have heard of these pools already.
func (s *services) follow(ctx context.Context, pools []model.Pool) {
	for pool, stop := range s.stops {
		if !slices.Contains(pools, pool) {
			stop()
			delete(s.stops, pool)
		}
	}
	for _, pool := range pools {
		if pool.Service != "" && s.stops[pool] == nil {
			s.stops[pool] = discovery.Background(ctx, func(ctx context.Context) {
				s.cluster.FollowService(ctx, pool)
			})
		}
	}
}
