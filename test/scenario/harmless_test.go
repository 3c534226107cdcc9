package scenario_test

import (
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

// These are the outages in which the right move is none.

// wantCalm waits out the time in which a reset could still come.
func (c *cluster) wantCalm(clients lab.Clients) {
	c.t.Helper()
	c.waitInUse(c.agent, c.Backends()...)
	clients.WaitWorking()
	c.Consistently(3*time.Second, c.noResets)
}

func TestQuorumLost(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{})
	c.startAgent(lab.AgentOptions{})
	c.startHeartbeats()
	clients := c.startClients(c.worker)

	for _, s := range c.Servers {
		s.Etcd.Freeze()
	}
	c.Consistently(30*time.Second, c.noResets)
	// After the second, two servers work and the third does not.
	for _, s := range c.Servers {
		s.Etcd.Thaw()
		c.Consistently(8*time.Second, c.noResets)
	}

	c.wantCalm(clients)
	c.must(equal("redials", clients.Stats().Dials, 0))
}

func TestHarmless(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{})
	c.startAgent(lab.AgentOptions{})
	c.startHeartbeats()
	clients := c.startClients(c.worker)

	t.Log("an election")
	leader := c.Leader()
	leader.Etcd.Freeze()
	c.Consistently(1200*time.Millisecond, c.noResets) // past the election timeout
	leader.Etcd.Thaw()
	c.MoveLeader(c.Followers()[0])
	c.wantCalm(clients)

	t.Log("5% loss on every link")
	machines := []*lab.Machine{c.worker, c.Servers[0].Machine, c.Servers[1].Machine, c.Servers[2].Machine}
	for _, m := range machines {
		m.SetLoss(5)
	}
	c.Consistently(15*time.Second, c.noResets)
	for _, m := range machines {
		m.SetLoss(0)
	}
	c.wantCalm(clients)

	t.Log("the agents paused for 10 s")
	paused := []*lab.Agent{c.agent, c.beside[0]}
	for _, agent := range paused {
		agent.Freeze()
	}
	clients.Reset()
	c.Consistently(10*time.Second, func() error { return equal("failed GETs", clients.Stats().FailedGets, 0) })
	for _, agent := range paused {
		agent.Thaw()
	}
	c.wantCalm(clients)

	t.Log("this node cut off")
	c.worker.Unplug()
	c.Consistently(10*time.Second, c.noResets)
	c.worker.Plug()
	c.wantCalm(clients)
}

func TestGoaways(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2, APIServerFlags: []string{"--goaway-chance=0.02"}})
	c.startAgent(lab.AgentOptions{})
	c.startHeartbeats()
	load := c.load()
	load.GetsPerSecond = 100
	clients := lab.Clients{c.StartClient(c.worker, load)}
	clients.WaitWorking()

	c.Eventually(2*soon, func() error {
		c.must(c.agent.InState(model.Active, c.Backends()...))
		return equal("many redials", clients.Stats().Dials > 20, true)
	})

	c.wantUnharmed(clients)
	c.must(c.noResets())
}

func TestOneAPIServerInAll(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 1})
	c.startAgent(lab.AgentOptions{})
	c.startHeartbeats()
	clients := c.startClients(c.worker)
	only := c.Servers[0]

	only.Etcd.Freeze()
	c.agent.WaitState(model.Down, only.Backend())
	c.Consistently(6*time.Second, c.noResets)
	only.Etcd.Thaw()
	only.Unplug()
	c.Consistently(5*time.Second, c.noResets)
	c.must(sameSet(vipOf(c.agent, c.Service()).Backends, c.Backends()))
	only.Plug()

	c.wantCalm(clients)
}

func TestExternalEtcd(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{ExternalEtcd: true})
	c.startAgent(lab.AgentOptions{})
	c.startHeartbeats()
	clients := c.startClients(c.worker)
	victim := c.Followers()[0]

	victim.RemoveMember()

	c.Consistently(8*time.Second, func() error { return c.agent.InState(model.Active, victim.Backend()) })
	c.waitHeartbeat(victim, model.Ready)
	c.must(c.noResets())
	c.must(equal("redials", clients.Stats().Dials, 0))
	c.waitOutput(victim.Machine, "without etcd failover: the apiserver has 3 etcd endpoints", "status")
	c.must(equal("what the alert reads", c.agentOn(victim).Metric("apivip_etcd_failover_start_time_seconds"), 0))
}
