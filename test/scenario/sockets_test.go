package scenario_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

func TestAKubeconfigIsAllItTakes(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{})
	c.startAgent(lab.AgentOptions{})
	dialer := c.worker.StartDialer()
	balanced := func() {
		t.Helper()
		c.wantSpread(dialer.Dial(c.Service(), 30), c.Backends()...)
		c.wantSpread(dialer.Dial(loopback, 30), c.Backends()...)
	}
	balanced()

	c.StartClients(c.worker, lab.ClientOptions{Kubeconfig: c.Kubeconfig(loopback)}, 1, c.Servers...)
	c.Eventually(soon, func() error {
		var report status.Report
		c.must(json.Unmarshal([]byte(c.apivip("status", "-o", "json")), &report))
		for _, b := range report.Backends {
			if b.State != model.Active || b.Connections != 1 || !slices.Contains(b.Sources, model.SourceIdentity) {
				return fmt.Errorf("status has %+v", b)
			}
		}
		return equal("warnings", fmt.Sprint(report.Warnings), "[]")
	})
	t.Log("\n" + c.apivip("status"))
	c.must(equal("steered dials are counted", c.agent.Metric("apivip_dials_total", `outcome="steered"`) >= 60, true))

	second := c.worker.StartAgent(c.agent.Options)
	c.must(equal("a second agent fails", second.Wait() != nil && strings.Contains(second.Log(), "another apivip is running"), true))

	c.agent.Kill()
	balanced()
}

func TestFamilies(t *testing.T) {
	t.Parallel()
	for name, families := range map[string][]lab.Family{
		"IPv4": {lab.IPv4}, "IPv6": {lab.IPv6}, "dual-stack": {lab.IPv4, lab.IPv6},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, lab.ControlPlaneOptions{NoEtcdFailover: true, Families: families})
			c.startAgent(lab.AgentOptions{})
			c.startHeartbeats()
			at := func(family lab.Family) (backends []netip.AddrPort) {
				for _, s := range c.Servers {
					backends = append(backends, s.AddrPort(family, s.Backend().Port()))
				}
				return backends
			}
			last := families[len(families)-1]
			c.agent.WaitState(model.Active, at(last)...)

			vips := map[netip.AddrPort][]netip.AddrPort{c.Service(): c.Backends(), lab.Loopback6: at(last)}
			if families[0] == lab.IPv4 {
				vips[lab.Loopback4], vips[lab.Mapped(lab.Loopback4)], vips[lab.Mapped(c.Service())] = c.Backends(), c.Backends(), c.Backends()
			}
			victim := c.Followers()[0]
			var clients lab.Clients
			for vip, backends := range vips {
				dials := c.worker.Dial(vip, 3)
				c.wantSpread(dials, backends...)
				c.must(equal("getpeername", dials[0].PeerName, vip))
				if !vip.Addr().Is4In6() { // Go would dial these as plain IPv4
					clients = append(clients, c.StartClients(c.worker, lab.ClientOptions{Kubeconfig: c.Kubeconfig(vip), Informers: 1}, 1, victim)...)
				}
			}
			c.ageWatches(clients)
			mapped := c.worker.StartDialer()
			if families[0] == lab.IPv4 {
				mapped.DialWith(lab.DialOptions{To: lab.Mapped(lab.Loopback4), Count: 3, Hold: true})
			}

			victim.RemoveMember()

			c.waitMoved(clients, victim)
			c.wantOnlyEtcdErrors(clients)
			c.Eventually(soon, func() (err error) {
				for _, dial := range mapped.Dials() {
					err = errors.Join(err, equal("the mapped socket was cut", dial.End == lab.EOF, dial.Peer == victim.Backend()))
				}
				return err
			})
		})
	}
}

func TestPods(t *testing.T) {
	c := newSharedCluster(t)
	c.startAgent(lab.AgentOptions{})
	pod := c.worker.NewPod("pod")

	t.Log("a pod reaches the API with no kube-proxy")
	c.StartClient(pod, c.load()).WaitWorking()

	t.Log("its own loopback port is its own, and UDP is left alone")
	pod.StartEcho(loopback)
	c.wantSpread(pod.Dial(loopback, 3), loopback)
	c.worker.StartEcho(loopback)
	c.must(equal("UDP", c.worker.StartDialer().DialWith(lab.DialOptions{To: loopback, UDP: true})[0].Outcome, lab.OK))

	t.Log("scope: host leaves it alone altogether")
	c.agent.Options.Config = configOf("service: {scope: host}")
	c.agent.Restart()
	c.Eventually(soon, func() error { return equal("its dial", pod.Dial(c.Service(), 1)[0].Outcome, lab.Unreachable) })
	c.wantSpread(c.worker.Dial(c.Service(), 1), c.Backends()...)
}

func TestAgentRestart(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{})
	c.startAgent(lab.AgentOptions{})
	// A server that is down must not come back into the map with each start.
	c.Servers[2].APIServer.Kill()
	alive := c.Backends()[:2]
	c.waitInUse(c.agent, alive...)
	load := c.load()
	load.WritesPerSecond = 5
	clients := c.StartClients(c.worker, load, 1, c.Servers[:2]...)
	dialer := c.worker.StartDialer()

	for range 10 {
		c.agent.Kill()
		c.wantSpread(dialer.Dial(c.Service(), 2), alive...)
		c.agent.Start()
		c.Eventually(soon, func() error {
			c.must(equal("failed dials", len(dialer.Dial(c.Service(), 4).Failed()), 0))
			return c.agent.Ready()
		})
	}

	c.must(equal("redials", c.wantUnharmed(clients).Dials, 0))
}

func TestNeighbour(t *testing.T) {
	c := newSharedCluster(t)
	bothWork := func(m *lab.Machine, neighbour *lab.Neighbour) {
		t.Helper()
		before := neighbour.Seen()
		c.wantSpread(m.Dial(c.Service(), 2), c.Backends()...)
		c.must(equal("the neighbour sees dials", neighbour.Seen() >= before+2, true))
	}

	t.Log("before us, and after us")
	before := c.worker.AttachNeighbour(lab.Shared)
	c.startAgent(lab.AgentOptions{})
	after := c.worker.AttachNeighbour(lab.Shared)
	c.agent.Restart()
	c.agent.WaitReady()
	bothWork(c.worker, before)
	bothWork(c.worker, after)

	t.Log("exclusively")
	other := c.NewMachine("other")
	holder := other.AttachNeighbour(lab.Exclusive)
	agent := other.StartAgent(c.agent.Options)
	c.waitUnready(agent, `held exclusively by program "neighbour"`)
	c.must(equal("programs on the hook", other.ProgramsOnConnect(), 1))
	other.Dial(c.Backends()[0], 1)
	c.must(equal("it still runs", holder.Seen() > 0, true))

	holder.Detach()
	agent.WaitReady()
}

// The agent looks for its cgroup by itself here. It must never find this
// machine's root, so it gets PID, mount and cgroup namespaces in which the only
// cgroup2 mount is one of the lab's.
func TestPrivateCgroup(t *testing.T) {
	c := newSharedCluster(t)
	options := lab.AgentOptions{Kubeconfig: c.Kubeconfig(c.Servers[0].Backend())}
	options.Alter = func(cmd *exec.Cmd) {
		cmd.Args = slices.DeleteFunc(cmd.Args, func(arg string) bool { return strings.HasPrefix(arg, "--cgroup=") })
	}
	confinedTo := func(cgroup, start string) []string {
		return []string{"unshare", "--pid", "--fork", "--kill-child", "--mount", "--mount-proc", "sh", "-euc", `
			mount -t tmpfs none /mnt
			mkdir /mnt/node /mnt/run
			mount --bind "$0" /mnt/node
			awk '$3 == "cgroup2" && $2 != "/mnt/node" { print $2 }' /proc/self/mounts | xargs -n 1 umount -l
			test "$(grep -c ' cgroup2 ' /proc/self/mounts)" = 1
			` + start, cgroup}
	}
	const inOwnNamespace = `exec unshare --cgroup "$@"`

	t.Log("alone in its namespace, it is unready and says why")
	options.Wrapper = confinedTo(c.worker.ProcessCgroup, inOwnNamespace)
	alone := c.worker.StartAgent(options)
	c.waitUnready(alone, "private cgroup namespace")
	alone.Kill()

	t.Log("if it can see the node's cgroups, a sibling's dial is translated")
	options.Wrapper = confinedTo(c.worker.Cgroup, inOwnNamespace)
	c.startAgent(options)
	sibling := c.worker.NewPod("sibling").StartDialer()
	c.wantSpread(sibling.Dial(c.Service(), 1), c.Backends()...)
	c.waitWarning(c.agent, "sockets-unreadable", "PID namespace")

	t.Log("where cgroup v2 is not mounted at all, it mounts it")
	c.worker.Reboot()
	options.Wrapper = confinedTo(c.worker.Cgroup, `
			mount --rbind /run /mnt/run
			mount -t tmpfs none /run
			ln -s /mnt/run/apivip-lab /run/
			echo $$ >/mnt/node/cgroup.procs
			exec unshare --cgroup sh -euc 'echo $$ >/mnt/node/system/cgroup.procs; umount /mnt/node; exec "$@"' sh "$@"`)
	c.startAgent(options)
	c.must(equal("it says where", strings.Contains(c.agent.Log(), "/run/apivip/cgroup2"), true))
	c.wantSpread(c.worker.Dial(c.Service(), 1), c.Backends()...)
}

func TestModes(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{})
	victim := c.Followers()[0]
	kubeconfig := c.Kubeconfig(c.Leader().Backend())
	c.startAgent(lab.AgentOptions{Kubeconfig: kubeconfig, Config: configOf("mode: steer")})
	watcher := c.NewMachine("watcher")
	observer := c.startAgentOn(watcher, lab.AgentOptions{Kubeconfig: kubeconfig, Config: configOf("mode: observe")})
	clients := c.StartClients(c.worker, c.load(), 1, victim)

	victim.Unplug()

	for _, agent := range []*lab.Agent{c.agent, observer} {
		c.must(equal("a dry run", c.waitEviction(agent, victim).DryRun, true))
	}
	c.must(equal("new dials that go to it", c.worker.Dial(c.Service(), 6).ByPeer()[victim.Backend()], 0))
	c.Consistently(time.Second, func() error { return equal("clients still on it", len(clients.On(victim)), 1) })
	c.must(equal("programs on the observer's hook", watcher.ProgramsOnConnect(), 0))
}
