package scenario_test

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/maps"
	"github.com/apivip/apivip/test/lab"
)

// wantLeftAlone fails unless status and the metric agree on the dials left alone for a reason.
func (c *cluster) wantLeftAlone(reason maps.Outcome, dials uint64) {
	c.t.Helper()
	all := c.agent.Status().LeftAlone
	if !slices.ContainsFunc(all, func(a status.LeftAlone) bool { return a.Reason == string(reason) && a.Dials == dials }) {
		c.t.Fatalf("status has %+v, want %d dials as %s", all, dials, reason)
	}
	c.must(equal("the metric", c.agent.Metric("apivip_dials_total", fmt.Sprintf("outcome=%q", reason)), float64(dials)))
	c.must(equal("the table has it", strings.Contains(c.apivip("status"), string(reason)), true))
}

// The kernel tests have each kind of pod. This is what the agent makes of them.
func TestPodsThatAreNotPlain(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 1})
	c.worker.NestPods()
	c.worker.StartKubeProxy(c.Servers[0])
	c.startAgent(lab.AgentOptions{Config: configOf()})

	t.Log("a cluster in a pod gets every dial to its own Service address")
	runner := c.worker.NewPod("runner")
	nested := runner.StartEcho(runner.AddrPort(family, 6443))
	redirect(runner, c.Service(), nested.Address)
	runner.Dial(c.Service(), 30)
	c.Eventually(soon, func() error { return equal("dials that reached it", nested.Accepted(), 30) })
	c.wantLeftAlone(maps.OwnNetfilter, 30)

	t.Log("a pod that may dial only the Service address goes back to kube-proxy")
	c.waitKnown(c.Service(), "works")
	strict := c.worker.NewPod("strict")
	c.worker.AllowOnlyServices(strict, "drop")
	dials := strict.StartDialer().DialWith(lab.DialOptions{To: c.Service(), Count: 12, Timeout: 2 * time.Second})
	c.must(equal("failed dials", len(dials.Failed()), 2))
	c.wantLeftAlone(maps.SteeringFailed, 10)
	c.waitWarning(c.agent, "pods-blocked", "dialer[")
	c.StartClient(strict, c.load()).WaitWorking()

	t.Log("so does the next pod, until the agent restarts")
	c.wantSpread(c.worker.NewPod("next").Dial(c.Service(), 2), c.Service())
	c.waitWarning(c.agent, "pods-blocked", "new pods pass through too")
	c.agent.Restart()
	c.Eventually(soon, func() error {
		return equal("a new pod's peer", c.worker.NewPod("new").Dial(c.Service(), 1)[0].Peer, c.Backends()[0])
	})

	t.Log("everyPod steers the first one too")
	c.agent.SetConfig(configOf("service: {scope: everyPod}"))
	c.Eventually(soon, func() error { return equal("its peer", runner.Dial(c.Service(), 1)[0].Peer, c.Backends()[0]) })
}

// waitKnown waits until the state file says this of a VIP.
func (c *cluster) waitKnown(vip netip.AddrPort, fact string) {
	c.t.Helper()
	c.Eventually(soon, func() error {
		content, _ := os.ReadFile(filepath.Join(c.worker.StateDir, "state.json"))
		_, known, _ := strings.Cut(string(content), `"vips"`)
		_, entry, _ := strings.Cut(known, vip.String())
		entry, _, _ = strings.Cut(entry, "}")
		return equal(fmt.Sprintf("%s in %q", fact, entry), strings.Contains(entry, fmt.Sprintf("%q: true", fact)), true)
	})
}

func TestDeadAgent(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{})
	victim := c.Followers()[0]
	c.worker.StartKubeProxy(c.Leader())
	c.startAgent(lab.AgentOptions{})
	c.waitInUseByPods()
	c.waitKnown(c.Service(), "works")
	pod := c.worker.NewPod("pod")

	c.agent.Kill()
	victim.APIServer.Stop()
	survivors := slices.DeleteFunc(slices.Clone(c.Servers), func(s *lab.Server) bool { return s == victim })
	c.WaitListed(survivors...)

	var dials lab.Dials
	for range 30 {
		dials = append(dials, pod.Dial(c.Service(), 1)...)
	}
	if failed := dials.Failed(); len(failed) > 2 {
		t.Errorf("%d of 30 dials failed", len(failed))
	}
}

// As after `kubectl delete -f`, or on a node that was off during `helm uninstall`.
func TestLeftoversOfAnAgentThatVanished(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{})
	victim, survivor := c.Followers()[0], c.Leader()
	c.worker.Translate(c.Service(), survivor.Backend())
	c.pointKubeletAt(loopback)
	c.startAgent(lab.AgentOptions{})
	c.waitSaved(c.Backends()...)
	c.waitKnown(c.Service(), "works")
	pod := c.worker.NewPod("pod")
	unharmed := func() {
		t.Helper()
		c.wantSpread(c.worker.Dial(c.Service(), 8), c.Service())
		c.wantSpread(pod.Dial(c.Service(), 8), c.Service())
		var dials lab.Dials
		for range 8 {
			dials = append(dials, c.worker.StartDialer().DialWith(lab.DialOptions{To: loopback, Timeout: 2 * time.Second})...)
		}
		c.must(equal("kubelet's VIP failed more than once", len(dials.Failed()) > 1, false))
	}

	c.agent.Kill()
	c.Eventually(soon, func() error { return equal("the peer", c.worker.Dial(c.Service(), 1)[0].Peer, c.Service()) })
	victim.Unplug()
	unharmed()

	c.worker.Reboot()
	c.apivip("restore")
	unharmed()

	t.Log("an agent that comes back takes over again")
	c.agent.Start()
	c.agent.WaitReady()
	c.must(equal("a dial passes through", pod.Dial(c.Service(), 1)[0].Peer == c.Service(), false))
}

func TestObserveFreezesTheVIPs(t *testing.T) {
	c := newSharedCluster(t)
	undo := c.worker.Translate(c.Service(), c.Backends()[0])
	c.startAgent(lab.AgentOptions{Config: configOf()})
	c.waitKnown(c.Service(), "works") // or they would stay in any case
	pod := c.worker.NewPod("pod").StartDialer()

	c.agent.SetConfig(configOf("mode: observe"))
	c.Eventually(soon, func() error { return equal("mode", c.agent.Status().Mode, model.Observe) })
	undo()

	c.Consistently(maps.Lease+3*time.Second, func() error { return equal("the pod's peer", pod.Dial(c.Service(), 1)[0].Peer, c.Backends()[0]) })
}

func TestPortTaken(t *testing.T) {
	c := newSharedCluster(t)
	kubePrism := c.worker.StartEcho(loopback) // a stand-in
	c.pointKubeletAt(loopback)

	c.startAgent(lab.AgentOptions{Config: configOf()})

	c.waitWarning(c.agent, "vip-taken", loopback.String())
	c.wantSpread(c.worker.Dial(loopback, 3), loopback)
	if family == lab.IPv4 { // an IPv4 socket reaches no IPv6 server
		c.wantSpread(c.worker.Dial(lab.Loopback6, 1), c.Backends()...)
	}
	c.wantSpread(c.worker.Dial(c.Service(), 1), c.Backends()...)

	t.Log("also after a reboot")
	c.waitKnown(loopback, "held")
	c.worker.Reboot()
	c.apivip("restore")
	c.wantSpread(c.worker.Dial(loopback, 3), loopback)
	c.agent.Start()
	c.agent.WaitReady()
	c.wantSpread(c.worker.Dial(loopback, 3), loopback)

	t.Log("if the program does not come back from a reboot, kubelet gets the VIP")
	c.worker.Reboot()
	kubePrism.Close()
	c.apivip("restore")
	c.wantSpread(c.worker.Dial(loopback, 1), c.Backends()...)
	kubePrism = c.worker.StartEcho(loopback)
	c.agent.Start()
	c.waitWarning(c.agent, "vip-taken", loopback.String())

	t.Log("the remedy is accepted")
	c.agent.SetConfig(configOf("loopback: {port: 7000}"))
	c.waitNoWarnings(c.agent)

	t.Log("once kubelet is on the VIP, a program that comes later does not take it")
	kubePrism.Close()
	c.agent.SetConfig(configOf())
	c.waitDial(loopback, lab.OK)
	c.waitKnown(loopback, "needed")
	c.worker.StartEcho(loopback)
	c.Consistently(3*time.Second, func() error { return equal("the peer", c.worker.Dial(loopback, 1)[0].Peer, c.Backends()[0]) })
}

func TestFloatingAddress(t *testing.T) {
	c := newSharedCluster(t)
	floating, other := spare(200), spare(201)
	move := func(verb string) { c.worker.Run("ip", "address", verb, floating.Addr().String(), "dev", "eth0") }
	waitPeer := func(want netip.AddrPort) {
		t.Helper()
		c.Eventually(soon, func() error { return equal("its peer", c.worker.Dial(floating, 1)[0].Peer, want) })
	}
	balancer := c.worker.StartEcho(netip.AddrPortFrom(netip.IPv6Unspecified(), floating.Port()))
	move("add")

	c.startAgent(lab.AgentOptions{Config: configOf(fmt.Sprintf("extraVIPs: [{address: %q}, {address: %q}]", floating, other))})

	c.wantSpread(c.worker.Dial(floating, 3), floating)
	c.wantSpread(c.worker.Dial(other, 1), c.Backends()...)
	c.must(equal("status says that it waits", vipOf(c.agent, floating).Waiting != "", true))
	c.waitNoWarnings(c.agent)

	move("delete")
	waitPeer(c.Backends()[0])
	move("add")
	waitPeer(floating)

	t.Log("its holder's own check still fails when the balancer stops")
	balancer.Close()
	c.Consistently(3*time.Second, func() error { return equal("a dial", c.worker.Dial(floating, 1)[0].Outcome, lab.Refused) })
}

// The stand-ins attach as Cilium's pkg/socketlb and Calico's felix/bpf/nat do: by a
// link on the root cgroup.
func TestBesideASocketBalancer(t *testing.T) {
	c := newSharedCluster(t)
	for _, program := range []string{"cil_sock4_connect", "calico_connect_v4"} {
		for _, first := range []bool{true, false} {
			t.Logf("%s, first: %v", program, first)
			c.worker = c.NewMachine("node")
			c.worker.NestPods()
			pod := c.worker.NewPod("pod")
			attach := func() func() {
				return c.worker.AttachRewriter(program, c.Service().Addr(), lab.Spare(99))
			}
			steered := func() {
				t.Helper()
				c.wantSpread(c.worker.Dial(c.Service(), 2), c.Backends()...)
				c.wantSpread(pod.Dial(c.Service(), 2), c.Backends()...)
			}

			var detach func()
			if first {
				detach = attach()
			}
			c.startAgent(lab.AgentOptions{})
			if !first {
				detach = attach()
			}
			steered()

			c.waitSaved(c.Backends()...)
			c.worker.Reboot()
			detach()
			c.apivip("restore")
			attach()
			c.agent.Start()
			c.agent.WaitReady()
			steered()
			c.agent.Stop()
		}
	}
}

func TestKubeletsCgroupAtBootBesideAnOldCilium(t *testing.T) {
	c := newSharedCluster(t)
	kubelet := c.worker.InCgroup("runtime.slice")
	c.startKubeletStandIn(kubelet)
	c.startAgent(lab.AgentOptions{})

	c.must(c.worker.StartOldCilium())
	c.wantSpread(kubelet.Dial(loopback, 2), c.Backends()...)

	c.waitSaved(c.Backends()...)
	c.Eventually(soon, func() error {
		content, _ := os.ReadFile(filepath.Join(c.worker.StateDir, "state.json"))
		return equal("kubelet's cgroup is saved", strings.Contains(string(content), "runtime.slice"), true)
	})
	c.worker.Reboot()
	c.Eventually(soon, func() error { return os.Remove(kubelet.ProcessCgroup) })
	c.apivip("restore")
	c.wantSpread(c.worker.InCgroup("never-seen").Dial(loopback, 2), c.Backends()...)

	c.must(c.worker.StartOldCilium())
	c.wantSpread(c.worker.InCgroup("runtime.slice").Dial(loopback, 2), c.Backends()...)
}

func TestStaleCA(t *testing.T) {
	t.Parallel()
	for _, servers := range []int{1, 3} {
		t.Run(fmt.Sprint(servers, " servers"), func(t *testing.T) {
			c := newCluster(t, lab.ControlPlaneOptions{Servers: servers})
			c.startAgent(lab.AgentOptions{Kubeconfig: c.KubeconfigWith(lab.KubeconfigOptions{Server: c.Leader().Backend().String(), Embed: true})})
			c.waitInUseByPods()
			stale, err := os.ReadFile(c.agent.Options.Kubeconfig)
			c.must(err)
			c.agent.Options.Kubeconfig = c.WriteFile("stale.conf", stale)
			c.agent.Restart()
			if servers > 1 {
				replaced := c.Followers()[0]
				c.Decommission(replaced)
				c.agent.WaitState(model.Down, replaced.Backend())
			}
			c.waitInUse(c.agent, c.Backends()...)

			c.RotateCA()
			c.agent.Restart() // its connections are from before

			c.waitWarning(c.agent, "ca-rejects-all", "the agent's CA")
			c.waitLeadsTo(loopback, c.Backends()...)
			c.StartClient(c.worker, lab.ClientOptions{Kubeconfig: c.Kubeconfig(loopback)}).WaitWorking()
		})
	}
}
