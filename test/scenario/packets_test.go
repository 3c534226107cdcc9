package scenario_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/maps"
	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/programs"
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
	c := newCluster(t, lab.ControlPlaneOptions{NoEtcdFailover: true})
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
	c.must(equal("on record", fmt.Sprint(c.waitEviction(c.agent, victim).Processes), fmt.Sprintf("[guest %s]", guest.Addr(family))))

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

func TestAnUpgradeKeepsThePacketProgramsThatItCannotReplace(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 1})
	this, err := programs.Apivip()
	c.must(err)
	next := c.nextRelease()
	refused := func(release string) string {
		spoiled, err := programs.WithPacketsRefused(release, t.TempDir())
		c.must(err)
		return spoiled
	}
	start := func(release string) {
		c.agent.Options.Binary = release
		c.agent.Start()
		c.agent.WaitReady()
	}
	old, upgraded := fmt.Sprint("v", maps.Layout), fmt.Sprint("v", maps.Layout+1)
	const guestPins = "/interfaces/*/apivip_guest_*"

	guest, other := c.worker.NewGuest("guest", lab.OnVeth), c.worker.NewGuest("other", lab.OnVeth)
	c.startAgent(lab.AgentOptions{Config: configOf("packetPath: {interfaces: ['"+lab.GuestLinks+"']}", "rescue: {enabled: true}")})
	c.waitPinned(old+guestPins, 4)
	c.waitInUseByPods()
	c.waitSaved(c.Backends()...)
	clients := append(c.startClients(guest), c.startClients(other)...)
	// The node has no kube-proxy, so a dial that passes through fails.
	wantGuest := func(g *lab.Guest, steered bool) {
		t.Helper()
		c.Eventually(soon, func() error {
			return equal("a new dial is steered", len(g.Dial(c.Service(), 1).Failed()) == 0, steered)
		})
		c.ageWatches(clients)
		c.must(equal("redials", c.wantUnharmed(clients).Dials, 0))
	}

	t.Log("the kernel refuses the packet programs of a release with the same layout")
	c.agent.Kill()
	start(refused(this))
	c.waitWarning(c.agent, "packet-path", "load apivip_guest_tx")
	wantGuest(guest, true)

	t.Log("and those of the next layout: the old ones stay, and use their old list of backends no more")
	c.agent.Kill()
	start(refused(next))
	c.waitWarning(c.agent, "packet-path", "load apivip_guest_tx")
	c.waitPinned(old+"/links/*", 0)
	c.waitOneProgramOnConnect()
	c.waitPinned(old+guestPins, 4)
	c.waitPinned(old+"/interfaces/*/apivip_exit_*", 2)
	wantGuest(guest, false)

	t.Log("it is rolled back")
	c.agent.Kill()
	start(this)
	c.waitPinned(upgraded, 0)
	wantGuest(guest, true)

	t.Log("one link cannot be served, and it alone keeps the old programs")
	c.agent.Kill()
	var link netlink.Link
	c.worker.Do(func() { link, err = netlink.LinkByName(guest.Link) })
	c.must(err)
	// A directory in the place of a pin stands in for whatever keeps a program off a link.
	pins := filepath.Join(c.worker.BPFFS, upgraded, "interfaces", fmt.Sprint(link.Attrs().Index))
	obstacle := filepath.Join(pins, "apivip_guest_rx")
	c.must(os.MkdirAll(obstacle, 0o700))
	start(next)
	c.waitPinned(old+"/interfaces/*", 1)
	c.waitPinned(old+guestPins, 2)
	wantGuest(other, true)

	t.Log("until it can")
	c.must(os.Remove(obstacle))
	c.waitPinned(old, 0)
	wantGuest(guest, true)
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
	c.worker.Reboot() // or, with no agent, the dead one would be passed over for a minute
	c.apivip("restore")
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
	c.must(equal("rescues counted", c.agent.Metric("apivip_rescues_total", `result="rescued"`) >= 1, true))

	t.Log("rescue is turned off, and the client dials again")
	c.ageWatches(lab.Clients{client})
	c.agent.SetConfig(configOf())
	c.waitPinned("v*/maps/apivip_flows", 0)
	c.Eventually(soon, func() error { return equal("its peer", client.Stats().Peer, live.Backend()) })
	c.wantUnharmed(lab.Clients{client})
}
