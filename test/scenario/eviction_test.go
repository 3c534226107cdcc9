package scenario_test

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

// startLoad puts a client on each server, and one more on the victim from a pod.
func (c *cluster) startLoad(victim *lab.Server) lab.Clients {
	c.t.Helper()
	clients := c.startClients(c.worker)
	c.waitInUseByPods()
	clients = append(clients, c.StartClients(c.worker.NewPod("pod"), c.load(), 1, victim)...)
	c.ageWatches(clients)
	return clients
}

// wantEvicted asserts what every eviction must give: the victim's clients move,
// the others stay where they are, and there is a record.
func (c *cluster) wantEvicted(clients, stuck lab.Clients, victim *lab.Server, force model.Force, fault time.Time) {
	c.t.Helper()
	c.waitMoved(clients, victim)
	stats := clients.Stats()
	record := c.waitEviction(c.agent, victim)
	c.t.Logf("reset %s after the fault; longest gap %s; %s", stuck.Stats().BrokenAt.Sub(fault).Round(time.Millisecond),
		stats.LongestGap.Round(time.Millisecond), record.Reason)

	c.must(equal("force", record.Force, force))
	c.must(equal("processes on record", len(record.Processes), len(stuck)))
	c.must(equal("its witness is another", record.Witness.IsValid() && record.Witness != victim.Backend(), true))
	c.must(equal("evictions", len(c.agent.Status().Evictions), 1))
	c.waitSaid(c.agent.Process, record.Processes[0].String())
	c.Eventually(soon, func() error {
		return equal("sockets reset", int(c.agent.Metric("apivip_evicted_sockets_total", `method="reset"`)), record.Sockets)
	})
	c.must(equal("clients that were moved", stuck.Stats().Dials, stats.Dials))
}

func TestMemberRemoved(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name   string
		leader bool
		says   model.Health
		force  model.Force
	}{
		{"follower", false, model.MemberRemoved, model.Hard},
		{"leader", true, model.MemberRemoved, model.Hard},
		{"follower, no credentials", false, model.Unready, model.Soft},
		{"leader, no credentials", true, model.Unready, model.Soft},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c := newCluster(t, lab.ControlPlaneOptions{NoEtcdFailover: true})
			victim := c.Followers()[0]
			if tc.leader {
				victim = c.Leader()
			}
			// The agent's own watches start on its seed, and stay while it is well.
			c.startAgent(lab.AgentOptions{Kubeconfig: c.Kubeconfig(victim.Backend())})
			c.startHeartbeats()
			if tc.says == model.Unready {
				c.takeEtcdFilesFrom(victim)
			}
			direct := c.StartClient(c.worker, lab.ClientOptions{Kubeconfig: c.Kubeconfig(victim.Backend())})
			direct.WaitWorking()
			clients := c.startLoad(victim)
			stuck := clients.On(victim)

			removed := victim.RemoveMember()

			c.wantEvicted(clients, stuck, victim, tc.force, removed)
			c.wantOnlyEtcdErrors(clients)
			c.must(equal("on the heartbeat's word", strings.HasPrefix(c.waitEviction(c.agent, victim).Reason, "the agent on "+victim.Name), true))
			c.waitHeartbeat(victim, tc.says)
			c.must(equal("the direct connection broke", direct.Stats().BrokenAt, time.Time{}))
			if tc.says == model.MemberRemoved {
				c.agent.WaitState(model.Removed, victim.Backend())
			}
		})
	}
}

func TestMemberRemovedWithNoAgentBesideIt(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{})
	victim := c.Followers()[0]
	c.startAgent(lab.AgentOptions{Kubeconfig: c.Kubeconfig(victim.Backend())})
	// With only its probes to go by, the agent evicts after 7 to 9 s, and client-go waits another
	// second before it retries. The GET that hangs on the victim must survive that.
	load := c.load()
	load.Timeout = 20 * time.Second
	clients := c.StartClients(c.worker, load, 1)
	stuck := clients.On(victim)

	c.wantEvicted(clients, stuck, victim, model.Soft, victim.RemoveMember())
	c.wantOnlyEtcdErrors(clients)

	t.Log("the agent's own watches have moved too")
	c.RegisterNode(c.NewMachine("cp-d"), map[string]string{"node-role.kubernetes.io/control-plane": ""})
	c.Eventually(soon, func() error { return equal("known backends", len(c.agent.Status().Backends), 4) })
}

func TestEtcdCutOff(t *testing.T) {
	c := newClusterAlone(t, lab.ControlPlaneOptions{NoEtcdFailover: true}) // a starved machine looks like a lossy network, where the agent waits longer
	c.startAgent(lab.AgentOptions{})
	c.startHeartbeats()
	followers := c.Followers()
	victim, others := followers[0], []*lab.Machine{followers[1].Machine, c.Leader().Machine}
	clients := c.startClients(c.worker)
	c.ageWatches(clients)
	stuck := clients.On(victim)

	c.wantEvicted(clients, stuck, victim, model.Soft, victim.PartitionPort(2380, others...))
	c.wantOnlyEtcdErrors(clients)
	c.waitHeartbeat(victim, model.Unready)

	victim.Heal()
	c.waitHeartbeat(victim, model.Ready)
	c.waitInUse(c.agent, c.Backends()...)
}

func TestSilent(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{})
	c.startAgent(lab.AgentOptions{})
	c.startHeartbeats()
	idle := c.NewMachine("idle")
	idleAgent := c.startAgentOn(idle, lab.AgentOptions{})
	victim := c.Followers()[0]
	clients := c.startLoad(victim)
	stuck := clients.On(victim)
	dialer := idle.StartDialer()

	unplugged := victim.Unplug()

	c.wantEvicted(clients, stuck, victim, model.Hard, unplugged)
	c.wantOnlyCutAnswers(clients)
	t.Logf("a node with no traffic noticed after %s", c.waitEviction(idleAgent, victim).Time.Sub(unplugged).Round(time.Millisecond))

	t.Log("a connect that is pending is reset too, and not refused")
	victim.Plug()
	c.waitInUse(idleAgent, c.Backends()...)
	idleAgent.Freeze()
	victim.Unplug()
	dialer.DialWith(lab.DialOptions{To: c.Service(), Count: 3, Concurrent: true, Background: true, Hold: true, Timeout: time.Minute})
	idleAgent.Thaw()
	c.Eventually(soon, func() error {
		for _, dial := range dialer.Dials() {
			// The reset may come before the dialer has looked at its peer.
			if dial.Outcome == lab.Reset || dial.End == lab.Reset && (dial.Peer == victim.Backend() || !dial.Peer.IsValid()) {
				return nil
			}
		}
		return fmt.Errorf("no dial was reset: %+v", dialer.Dials())
	})
}

// These clients write all the time, so some meet the end of their connection in a write.
func TestSilentUnderBusyClients(t *testing.T) {
	c := newClusterAlone(t, lab.ControlPlaneOptions{}) // these clients do not slow down for a starved server
	c.startAgent(lab.AgentOptions{})
	c.waitInUseByPods()
	load := c.load()
	load.GetsPerSecond, load.Overlap = 66, true
	// StartClients would start more until each server had one, and those could bury a small machine.
	clients := lab.Clients{c.StartClient(c.worker, load), c.StartClient(c.worker, load), c.StartClient(c.worker.NewPod("pod"), load)}
	clients.WaitWorking()

	cuts := 0
	for range 4 {
		c.waitInUse(c.agent, c.Backends()...)
		time.Sleep(1500 * time.Millisecond) // a watch that ends in its first second lists again
		victim := slices.MaxFunc(c.Servers, func(a, b *lab.Server) int { return len(clients.On(a)) - len(clients.On(b)) })
		cuts += len(clients.On(victim))

		victim.PartitionPort(lab.APIServerPort, c.worker)

		c.waitMoved(clients, victim)
		victim.Heal()
	}

	t.Logf("%d connections were cut: %s", cuts, clients.Stats())
	c.wantOnlyCutAnswers(clients)
}

func TestBusy(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{NoEtcdFailover: true})
	c.startAgent(lab.AgentOptions{Config: configOf("service: {scope: everyPod}")})
	c.startHeartbeats()
	victim := c.Followers()[0]
	// No apiserver echoes without end, so this pod's packets for the victim's
	// port are handed to a server on that machine which does.
	busy := c.worker.NewPod("busy")
	echo := victim.StartEcho(victim.AddrPort(family, 7))
	redirect(busy, victim.Backend(), echo.Address)
	c.waitInUseByPods()
	clients := c.startLoad(victim)
	dialer := busy.StartDialer()
	dialer.DialWith(lab.DialOptions{To: c.Service(), Count: 3, Stream: true})
	streaming := func() (dial lab.Dial) {
		for _, d := range dialer.Dials() {
			if d.Received > dial.Received {
				dial = d
			}
		}
		return dial
	}
	c.Eventually(soon, func() error { return equal("it streams", streaming().Received > 1<<20, true) })

	victim.RemoveMember()

	c.Eventually(soon, func() error {
		end := streaming().End
		return equal("the stream ended with "+string(end), end == lab.Reset || end == lab.EOF, true)
	})
	c.Eventually(soon, func() error { return equal("sockets at the server", echo.Open(), 0) })
	c.waitMoved(clients, victim)
	c.wantOnlyEtcdErrors(clients)
	c.must(equal("sockets destroyed", c.agent.Metric("apivip_evicted_sockets_total", `method="destroyed"`), 0))
}

func TestGraceful(t *testing.T) {
	t.Parallel()
	for _, delay := range []string{"0s", "3s"} {
		t.Run("shutdown delay "+delay, func(t *testing.T) {
			c := newCluster(t, lab.ControlPlaneOptions{APIServerFlags: []string{"--shutdown-delay-duration=" + delay}})
			c.startAgent(lab.AgentOptions{})
			c.startHeartbeats()
			victim := c.Servers[0]
			load := c.load()
			load.WritesPerSecond = 10
			clients := c.StartClients(c.worker, load, 3, victim)
			c.ageWatches(clients)

			victim.APIServer.Signal(syscall.SIGTERM)

			c.agent.WaitState(model.Down, victim.Backend())
			c.waitMoved(clients, victim)
			c.Consistently(2*time.Second, c.onlyQuietMoves)
			c.wantUnharmed(clients)
		})
	}
}

func TestWithdrawn(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{})
	c.startAgent(lab.AgentOptions{})
	clients := c.startClients(c.worker)
	victim := c.Servers[0]

	victim.Withdraw()

	c.waitMoved(clients, victim)
	c.must(equal("the evidence has the 401", strings.Contains(c.waitEviction(c.agent, victim).Reason, "401"), true))
}

func TestReborn(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{NoEtcdFailover: true})
	c.startAgent(lab.AgentOptions{})
	c.startHeartbeats()
	snapshot := c.Snapshot()
	wantActive := func(s *lab.Server) {
		t.Helper()
		ready := s.WaitReady()
		took := c.agent.WaitState(model.Active, s.Backend()).Sub(ready)
		t.Logf("%s was active %s after it was ready", s, took.Round(time.Millisecond))
		c.must(equal("within 15 s", took < 15*time.Second, true))
	}

	t.Log("etcd is restored from before the removal, and the reporter is dead")
	victim := c.Followers()[0]
	victim.RemoveMember()
	c.agent.WaitState(model.Removed, victim.Backend())
	for _, agent := range c.beside {
		agent.Kill()
	}
	c.Restore(snapshot)
	wantActive(victim)

	t.Log("the address returns as a new machine, while the old Lease says removed")
	c.startHeartbeats()
	victim = c.Followers()[0]
	victim.RemoveMember()
	c.agent.WaitState(model.Removed, victim.Backend())
	victim.Destroy()
	wantActive(c.AddServer(c.NewMachineAt("cp-reborn", victim.Addr(family))))
	c.waitHeartbeat(victim, model.MemberRemoved)
}
