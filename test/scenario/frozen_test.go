package scenario_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

// A GET times out after 10 s, so none fails only if each eviction comes sooner.
func TestFrozenOneAfterAnother(t *testing.T) {
	c := newClusterAlone(t, lab.ControlPlaneOptions{NoEtcdFailover: true}) // a witness has to be quick
	c.startAgent(lab.AgentOptions{})
	c.startHeartbeats()
	clients := c.startClients(c.worker)

	for _, victim := range c.Servers[1:] {
		c.ageWatches(clients)
		stuck := clients.On(victim)
		frozen := victim.APIServer.Freeze()

		c.waitMoved(clients, victim)
		reason := c.waitEviction(c.agent, victim).Reason
		t.Logf("reset %s after it froze: %s", stuck.Stats().BrokenAt.Sub(frozen).Round(time.Millisecond), reason)
		c.must(equal("the reason says frozen", strings.Contains(reason, "frozen"), true))
	}
	c.wantOnlyCutAnswers(clients)

	c.Notef("each etcd follower stands still in turn, as in a defragmentation")
	clients.Close()
	for _, s := range c.Servers[1:] {
		s.APIServer.Thaw()
	}
	c.waitInUse(c.agent, c.Backends()...)
	clients = c.startClients(c.worker)
	for _, victim := range c.Followers() {
		c.ageWatches(clients)
		stuck := clients.On(victim)
		stalled := victim.Etcd.Freeze()

		c.waitMoved(clients, victim)
		t.Logf("reset %s after etcd stalled", stuck.Stats().BrokenAt.Sub(stalled).Round(time.Millisecond))
		victim.Etcd.Thaw()
		victim.WaitReady()
	}
	c.wantUnharmed(clients)
}

func TestFrozenWithoutHeartbeats(t *testing.T) {
	c := newClusterAlone(t, lab.ControlPlaneOptions{Servers: 2}) // the eviction takes up to 8 s of a GET's 10 s
	c.startAgent(lab.AgentOptions{})
	victim := c.Servers[1]
	clients := c.startClients(c.worker)
	c.ageWatches(clients)
	stuck := clients.On(victim)

	frozen := victim.APIServer.Freeze()

	c.wantEvicted(clients, stuck, victim, model.Soft, frozen)
	c.must(equal("the reason says frozen", strings.Contains(c.waitEviction(c.agent, victim).Reason, "frozen"), true))
	c.wantOnlyCutAnswers(clients)
}

// slowestGet measures a server for as long as check holds.
func (c *cluster) slowestGet(s *lab.Server, period time.Duration, check func() error) (slowest time.Duration) {
	c.t.Helper()
	c.Consistently(period, func() error {
		began := time.Now()
		ctx, cancel := context.WithTimeout(c.t.Context(), 5*time.Second)
		defer cancel()
		s.Admin().CoreV1().RESTClient().Get().AbsPath("/api/v1/namespaces/default").Do(ctx)
		slowest = max(slowest, time.Since(began))
		return check()
	})
	return slowest
}

func TestOverload(t *testing.T) {
	const lists, period = 150, 25 * time.Second // longer than a hang must last
	c := newClusterAlone(t, lab.ControlPlaneOptions{})
	c.StoreBallast()
	c.startAgent(lab.AgentOptions{})
	c.startHeartbeats()
	c.startClients(c.worker)
	first := c.Followers()[0]
	wantOverload := func(slowest time.Duration) {
		t.Helper()
		t.Logf("the slowest GET took %s; evictions: %+v", slowest.Round(time.Millisecond), c.agent.Status().Evictions)
		c.must(equal("the flood slows a GET to a second", slowest >= time.Second, true))
	}

	// This way round, no earlier eviction holds back one that should not come.
	c.Notef("all servers: nobody's clients are moved")
	first.Flood(lists)
	var stops []func()
	for _, s := range c.Servers {
		if s != first {
			stops = append(stops, s.Flood(lists))
		}
	}
	wantOverload(c.slowestGet(c.Leader(), period, c.noResets))

	c.Notef("one server: its clients may be, and nobody else's")
	for _, stop := range stops {
		stop()
	}
	wantOverload(c.slowestGet(first, period, func() error {
		for _, e := range c.agent.Status().Evictions {
			if e.Backend != first.Backend() || strings.Contains(e.Reason, "frozen") {
				return fmt.Errorf("it evicted %+v", e)
			}
		}
		return nil
	}))
}
