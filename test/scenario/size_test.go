package scenario_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

// With watches of its own, a worker among 5,000 would be deaf for minutes after this.
func TestHeardAmongManyNodes(t *testing.T) {
	c := newClusterAlone(t, lab.ControlPlaneOptions{NoEtcdFailover: true}) // the writes would starve other clusters
	c.AddNodes(5000, 0)
	ownOfNodes, ownOfLeases := c.watchesOf("nodes"), c.watchesOf("leases")
	c.beside = c.StartHeartbeats()
	c.startAgent(lab.AgentOptions{})
	c.agent.WaitHeartbeats(c.Backends()...)
	c.waitSavedText(`"nodes": 5003`)

	c.RestartInTurn(c.agent)

	heard := func(what string, since time.Time, state model.State, s *lab.Server) {
		t.Helper()
		c.Eventually(4*time.Second, func() error { return c.agent.InState(state, s.Backend()) })
		t.Logf("%s was heard after %s", what, c.agent.Backend(s.Backend()).Since.Sub(since).Round(time.Millisecond))
	}
	for _, s := range c.Servers {
		began := time.Now()
		c.annotateNode(s.Name, model.DrainAnnotation, "true")
		heard("a drain", began, model.Draining, s)
		began = time.Now()
		c.annotateNode(s.Name, model.DrainAnnotation, "false")
		heard("an undrain", began, model.Active, s)
	}
	c.Eventually(soon, func() error {
		return errors.Join(
			equal("watches of Nodes, by the agents beside the apiservers", c.watchesOf("nodes")-ownOfNodes, len(c.beside)),
			equal("watches of heartbeats, two by each agent", c.watchesOf("leases")-ownOfLeases, 2*(len(c.beside)+1)),
		)
	})
	victim := c.Followers()[0]
	heard("a removal", victim.RemoveMember(), model.Removed, victim)
}

// watchesOf counts those that the apiservers serve, to themselves too.
func (c *cluster) watchesOf(resource string) (count int) {
	for _, s := range c.Servers {
		count += int(s.Metric("apiserver_longrunning_requests", `resource="`+resource+`"`, `verb="WATCH"`))
	}
	return count
}

func TestHeartbeatsGoUnheard(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 1})
	c.startAgent(lab.AgentOptions{})
	c.startHeartbeats()

	c.Servers[0].APIServer.Kill()
	c.waitWarning(c.agent, "heartbeats-unheard", "no watch")

	c.Servers[0].APIServer.Start()
	c.Servers[0].WaitReady()
	c.Eventually(soon, func() error {
		return equal("it still warns", strings.Contains(c.apivip("status"), "heartbeats-unheard"), false)
	})
}
