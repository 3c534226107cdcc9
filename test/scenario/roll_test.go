package scenario_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

// All three control-plane machines are replaced, and no client notices.
func TestRollLosesNothing(t *testing.T) {
	const window = 8 * time.Second
	// Not newCluster: this one runs alone, as a starved client has no pause between requests.
	c := &cluster{Lab: lab.New(t), t: t}
	c.ControlPlane = c.StartControlPlane(lab.ControlPlaneOptions{})
	c.worker = c.NewMachine("worker")
	c.StartHeartbeats()
	c.startAgent(lab.AgentOptions{Config: c.publishConfig(fmt.Sprint("drainWindow: ", window))})
	load := c.load()
	load.WritesPerSecond, load.GetsPerSecond, load.PrivateWrites = 10, 2, true
	clients := c.StartClients(c.worker, load, 3)
	operator := "--kubeconfig=" + c.Kubeconfig(c.Service()) // it may be moved too

	c.Roll(lab.Roll{
		Clients: clients,
		Added: func(s *lab.Server) {
			s.StartAgent(s.HeartbeatOptions())
			c.agent.WaitState(model.Active, s.Backend())
		},
		Drain: func(s *lab.Server) {
			c.apivip("drain", s.Name, "--wait", operator)
			if left := clients.On(s); len(left) > 0 {
				t.Fatalf("%d clients are still on %s", len(left), s)
			}
		},
		Removed: func(s *lab.Server) { c.Notef("without %s: %v", s, c.wantUnharmed(clients)) },
	})

	seen := c.wantUnharmed(clients)
	t.Log(seen)
	if seen.Dials < len(clients) || seen.Writes < 10*len(clients) || seen.Events == 0 {
		t.Errorf("every client should have moved, written and watched: %v", seen)
	}
}
