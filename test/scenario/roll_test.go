package scenario_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

// All three control-plane machines are replaced under load. The worker has no Node, so no record tells of its clients.
func TestRoll(t *testing.T) {
	const window = 8 * time.Second
	c := newClusterAlone(t, lab.ControlPlaneOptions{}) // a starved client has no pause between requests
	c.StartHeartbeats()
	c.startAgent(lab.AgentOptions{Config: c.publishConfig(fmt.Sprint("drainWindow: ", window))})
	load := c.load()
	load.WritesPerSecond, load.GetsPerSecond, load.PrivateWrites = 5, 2, true
	clients := c.StartClients(c.worker, load, 2)
	operator := "--kubeconfig=" + c.Kubeconfig(c.Service()) // it may be moved too
	c.WaitListed(c.Servers...)

	var seen lab.ClientStats
	c.Roll(lab.Roll{
		Clients: clients,
		Added: func(s *lab.Server) {
			s.StartAgent(s.HeartbeatOptions())
			c.agent.WaitState(model.Active, s.Backend())
		},
		Drain: func(s *lab.Server) {
			c.apivip("drain", s.Name, "--wait", operator)
			clients.WaitWorking()
			seen = seen.Add(clients.Reset())
			if left := clients.On(s); len(left) > 0 {
				t.Fatalf("%d clients are still on %s", len(left), s)
			}
		},
		Removed: func(*lab.Server) {
			c.wantUnharmed(clients)
			seen = seen.Add(clients.Reset())
		},
	})

	t.Log(seen)
	if seen.FailedGets+seen.FailedWrites+seen.Relists > 0 {
		t.Errorf("the drains harmed the clients: %v", seen)
	}
	if seen.Dials < len(clients) || seen.Writes < 10*len(clients) || seen.Events == 0 {
		t.Errorf("every client should have moved, written and watched: %v", seen)
	}
}
