package scenario_test

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/apivip/apivip/controlplane/heartbeat"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/status"
	"github.com/apivip/apivip/test/lab"
)

// startHeartbeats runs an agent beside each apiserver, and waits until the worker
// has heard from each.
func (c *cluster) startHeartbeats() {
	c.t.Helper()
	c.beside = c.StartHeartbeats()
	c.agent.WaitHeartbeats(c.Backends()...)
}

// takeEtcdFilesFrom leaves the agent beside a server with etcd's health port alone.
func (c *cluster) takeEtcdFilesFrom(s *lab.Server) {
	c.t.Helper()
	agent := c.beside[slices.Index(c.Servers, s)]
	agent.Options.Config = ""
	agent.Restart()
	c.waitWarning(agent, "etcd-credentials", "only etcd's health port")
	agent.WaitHeartbeats(c.Backends()...)
}

func (c *cluster) heartbeatOf(s *lab.Server) (map[string]string, error) {
	lease, err := c.Admin().CoordinationV1().Leases(heartbeat.Namespace).Get(c.t.Context(), s.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if len(lease.OwnerReferences) != 1 {
		return nil, fmt.Errorf("the Lease of %s is not owned by its Node", s)
	}
	return lease.Annotations, nil
}

func (c *cluster) waitHeartbeat(s *lab.Server, want model.Health) {
	c.t.Helper()
	c.Eventually(soon, func() error {
		notes, err := c.heartbeatOf(s)
		if err != nil {
			return err
		}
		return equal("the heartbeat of "+s.Name, model.Health(notes["apivip.io/state"]), want)
	})
}

// waitEviction returns the first eviction of a server that the agent records.
func (c *cluster) waitEviction(agent *lab.Agent, s *lab.Server) (found status.Eviction) {
	c.t.Helper()
	c.Eventually(soon, func() error {
		for _, e := range agent.Status().Evictions {
			if found = e; e.Backend == s.Backend() {
				return nil
			}
		}
		return fmt.Errorf("%s was not evicted", s)
	})
	return found
}

// waitMoved waits until each client works, and on some other server.
func (c *cluster) waitMoved(clients lab.Clients, from *lab.Server) {
	c.t.Helper()
	c.Eventually(soon, func() error { return equal("clients on "+from.Name, len(clients.On(from)), 0) })
	clients.WaitWorking()
}

// noResets is an error once any agent has ordered an eviction.
func (c *cluster) noResets() error {
	for _, agent := range append([]*lab.Agent{c.agent}, c.beside...) {
		if evictions := agent.Status().Evictions; len(evictions) > 0 {
			return fmt.Errorf("%s evicted: %+v", agent, evictions)
		}
	}
	return nil
}
