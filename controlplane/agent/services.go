package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/apivip/apivip/controlplane/cluster/discovery"
	"github.com/apivip/apivip/controlplane/model"
)

// services follows the Services behind extra VIPs, as configs come and go.
type services struct {
	cluster discovery.Cluster
	stops   map[model.Pool]func()

	mu       sync.Mutex // guards failures
	failures map[model.Pool]error
}

func newServices(cluster discovery.Cluster) *services {
	return &services{cluster: cluster, stops: map[model.Pool]func(){}, failures: map[model.Pool]error{}}
}

// follow is for one goroutine, which must have sent the core these pools.
func (s *services) follow(ctx context.Context, pools []model.Pool) {
	for pool, stop := range s.stops {
		if !slices.Contains(pools, pool) {
			stop()
			delete(s.stops, pool)
			s.report(pool, nil)
		}
	}
	for _, pool := range pools {
		if pool.Service != "" && s.stops[pool] == nil {
			s.stops[pool] = discovery.Background(ctx, func(ctx context.Context) {
				s.cluster.FollowService(ctx, pool, func(err error) { s.report(pool, err) })
			})
		}
	}
}

// report keeps one warning for them all.
func (s *services) report(pool model.Pool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if delete(s.failures, pool); err != nil {
		s.failures[pool] = err
	}
	var messages []string
	for pool, err := range s.failures {
		messages = append(messages, fmt.Sprintf("cannot use the endpoints of %s: %v", pool.Service, err))
	}
	slices.Sort(messages)
	if err = nil; len(messages) > 0 {
		err = errors.New(strings.Join(messages, "; "))
	}
	s.cluster.Warn("source-extra-vip", err, "check the Service's ports, and let the agent list and watch EndpointSlices in its namespace")
}
