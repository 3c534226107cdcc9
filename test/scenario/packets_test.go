package scenario_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/maps"
	"github.com/apivip/apivip/test/lab"
)

// waitPinned waits until that many of the worker's pins match.
func (c *cluster) waitPinned(pattern string, want int) {
	c.t.Helper()
	c.Eventually(soon, func() error {
		pins, err := filepath.Glob(filepath.Join(c.worker.BPFFS, pattern))
		return errors.Join(err, equal("pins like "+pattern, len(pins), want))
	})
}

func TestGuests(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{})
	c.startAgent(lab.AgentOptions{Config: configOf("packetPath: {interfaces: ['"+lab.GuestLinks+"'], xdp: true}", "drainWindow: 6s")})
	c.startHeartbeats()
	guest := c.worker.NewGuest("guest", lab.OnVeth)
	c.waitPinned("v*/interfaces/*/apivip_xdp", 1)
	c.waitInUseByPods()
	clients := c.startClients(guest)
	for _, backend := range c.Backends() {
		c.Eventually(soon, func() error { return equal("connections", c.agent.Backend(backend).Connections, 1) })
	}
	c.must(equal("SYNs counted", c.agent.Metric("apivip_guest_dials_total", `outcome="steered"`) >= 3, true))

	t.Log("the agent dies, and the next release takes over")
	c.waitSaved(c.Backends()...)
	c.agent.Kill()
	c.must(equal("failed dials", fmt.Sprint(guest.Dial(c.Service(), 3).Failed()), "[]"))
	c.agent.Options.Binary = c.nextRelease()
	c.agent.Start()
	c.waitPinned(fmt.Sprint("v", maps.Layout), 0)
	c.waitPinned("v*/interfaces/*/apivip_xdp", 1)
	c.agent.WaitHeartbeats(c.Backends()...)
	c.ageWatches(clients)
	c.must(equal("redials", c.wantUnharmed(clients).Dials, 0))

	t.Log("a member is removed")
	victim, drained := c.Followers()[0], c.Followers()[1]
	stuck := clients.On(victim)
	victim.RemoveMember()
	c.waitMoved(clients, victim)
	c.must(equal("redials, which are those of its client", c.wantOnlyEtcdErrors(clients).Dials, stuck.Stats().Dials))
	clients.Reset()
	c.must(equal("on record", fmt.Sprint(c.waitEviction(c.agent, victim).Processes), fmt.Sprintf("[guest %s]", guest.Addr(lab.IPv4))))

	t.Log("another is drained")
	c.ageWatches(clients)
	c.annotateNode(drained.Name, model.DrainAnnotation, "true")
	c.waitMoved(clients, drained)
	c.wantUnharmed(clients)
	c.must(equal("force", c.waitEviction(c.agent, drained).Force, model.Paced))
	clients.Close()

	t.Log("the worker reboots, and apivip is restored and then removed")
	c.worker.Reboot()
	c.must(equal("failed dials with no pins", len(guest.Dial(c.Service(), 1).Failed()), 1))
	c.apivip("restore")
	dialer := guest.StartDialer()
	c.must(equal("a dial", dialer.DialWith(lab.DialOptions{To: c.Service(), Hold: true})[0].Outcome, lab.OK))
	c.apivip("uninstall")
	c.Eventually(soon, func() error { return equal("its end", dialer.Dials()[0].End, lab.Reset) })
	c.waitPinned("*", 0)
}

func TestRescue(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2})
	c.startAgent(lab.AgentOptions{Config: configOf()})
	c.waitPinned("v*/maps/apivip_flows", 0)
	c.agent.SetConfig(configOf("rescue: {enabled: true}"))
	c.waitPinned("v*/links/*/apivip_rescue", 1)
	c.waitInUseByPods()
	c.waitSaved(c.Backends()...)
	dead, live := c.Servers[0], c.Servers[1]

	t.Log("after a reboot there is no agent, and one apiserver is dead")
	c.worker.Reboot()
	dead.APIServer.Kill()
	c.apivip("restore")
	held := lab.DialOptions{To: c.Service(), Count: 2, Concurrent: true, Hold: true, Timeout: soon}
	// The pod's come first, as a refusal on the node would steer them.
	for _, host := range []*lab.Host{&c.worker.NewPod("pod").Host, &c.worker.Host} {
		dialer := host.StartDialer()
		dials := dialer.DialWith(held)
		c.must(equal("failed dials", fmt.Sprint(dials.Failed()), "[]"))
		c.must(equal("dials that began at the dead one", dials.ByPeer()[dead.Backend()], 1))
		dialer.Close()
	}

	t.Log("the agent comes back, and counts a rescued client where it really is")
	var client *lab.Client
	c.Eventually(soon, func() error {
		if client != nil {
			client.Close()
		}
		client = c.StartClient(c.worker, c.load())
		return equal("its socket's peer", client.WaitWorking().Peer, dead.Backend())
	})
	c.agent.Start()
	c.agent.WaitState(model.Down, dead.Backend())
	c.Eventually(soon, func() error {
		return errors.Join(equal("at the dead one", c.agent.Backend(dead.Backend()).Connections, 0),
			equal("at the live one", c.agent.Backend(live.Backend()).Connections, 1))
	})
	c.must(equal("rescues counted", c.agent.Metric("apivip_rescues_total", `result="rescued"`) >= 3, true))

	t.Log("rescue is turned off, and the client dials again")
	c.ageWatches(lab.Clients{client})
	c.agent.SetConfig(configOf())
	c.waitPinned("v*/maps/apivip_flows", 0)
	c.Eventually(soon, func() error { return equal("its peer", client.Stats().Peer, live.Backend()) })
	c.wantUnharmed(lab.Clients{client})
}
