package scenario_test

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/kernel/routes"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/maps"
	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/programs"
)

const apiName = "api.test"

// configureKubelet gives a machine a kubeconfig where its installer would, and returns that.
func (c *cluster) configureKubelet(m *lab.Machine, path, server string) string {
	c.t.Helper()
	conf, path := c.KubeconfigWith(lab.KubeconfigOptions{Server: server, Embed: true}), filepath.Join(m.HostRoot, path)
	c.must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.Link(conf, path)))
	return conf
}

// startAs runs the lab's client under a program's name, with writes and informers.
func (c *cluster) startAs(command string, on lab.Place, kubeconfig string) *lab.Client {
	c.t.Helper()
	client := c.StartClientAs(command, on, lab.ClientOptions{Kubeconfig: kubeconfig, Informers: 2, GetsPerSecond: 2, WritesPerSecond: 1})
	client.WaitWorking()
	return client
}

// startLikeKubelet is startAs for a client that is as often silent as a real kubelet.
func (c *cluster) startLikeKubelet(command string, on lab.Place, kubeconfig string) *lab.Client {
	c.t.Helper()
	client := c.StartClientAs(command, on, lab.ClientOptions{Kubeconfig: kubeconfig, Informers: 2, LikeKubelet: true})
	c.Eventually(soon, func() error { return equal("its informers have synced", client.Stats().Synced, true) })
	return client
}

// waitEndpoints takes lines such as "192.0.2.5:6443 adopted".
func (c *cluster) waitEndpoints(agent *lab.Agent, want ...string) {
	c.t.Helper()
	c.Eventually(2*soon, func() error {
		var got []string
		for _, e := range agent.Status().Endpoints {
			state := map[bool]string{true: "adopted", false: string(e.Reason)}[e.Adopted]
			if e.Adopted && e.Shared {
				state = "shared"
			}
			got = append(got, fmt.Sprint(e.Address, " ", state))
		}
		return equal("the endpoints of "+agent.String(), fmt.Sprint(got), fmt.Sprint(want))
	})
}

// waitUnprotected takes lines such as "kubelet early", which end in "!" if there is a remedy.
// The metrics, on which the alert rests, must agree.
func (c *cluster) waitUnprotected(agent *lab.Agent, within time.Duration, want ...string) {
	c.t.Helper()
	c.Eventually(within, func() error {
		var got, series []string
		for _, b := range agent.Status().Bypassing {
			got = append(got, fmt.Sprint(b.Command, " ", b.Reason, strings.Repeat("!", min(1, len(b.Remedy)))))
		}
		for line := range strings.Lines(strings.NewReplacer(`{command="`, " ", `",reason="`, " ", `"}`, "").Replace(agent.Metrics())) {
			mark := map[string]string{"apivip_bypassing_connections": "!", "apivip_left_alone_connections": ""}
			if words := strings.Fields(line); len(words) == 4 {
				if suffix, ok := mark[words[0]]; ok {
					series = append(series, words[1]+" "+words[2]+suffix)
				}
			}
		}
		set := func(lines []string) string { return fmt.Sprint(slices.Compact(slices.Sorted(slices.Values(lines)))) }
		return errors.Join(equal("unprotected on "+agent.String(), set(got), set(want)), equal("in the metrics", set(series), set(want)))
	})
}

func (c *cluster) waitSteered(client *lab.Client) {
	c.t.Helper()
	c.Eventually(soon, func() error {
		return equal(fmt.Sprint(client, " is connected to a server"), slices.Contains(c.Backends(), client.Stats().Peer), true)
	})
}

// A kubeadm cluster has run behind its load balancer for a while when apivip is installed.
func TestBehindALoadBalancer(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{NoEtcdFailover: true, SANs: []string{lab.Floating.Addr().String()}})
	front := c.NewMachine("balancer")
	c.Float(front)
	haproxy := front.StartHAProxy(lab.Floating, c.Backends(), lab.HAProxyStock)
	c.PublishEndpoint(lab.Floating.String())
	conf := c.configureKubelet(c.worker, kubeletConf, lab.Floating.String())
	c.WaitListed(c.Servers...)
	c.worker.StartKubeProxyThrough(c.ControlPlane, conf)
	kubelet, terminal := c.startLikeKubelet("kubelet", c.worker, conf), c.startAs("kubectl", c.worker, conf)
	controllers := c.startClients(c.worker.NewPod("controllers"))
	c.beside = c.StartHeartbeats()
	lab.Clients{kubelet, terminal}.Reset()

	t.Log("the daemons are moved, and the controllers are covered where they are")
	began := time.Now()
	c.startAgent(lab.AgentOptions{})
	c.waitEndpoints(c.agent, lab.Floating.String()+" adopted")
	c.waitUnprotected(c.agent, time.Minute-time.Since(began), "kubectl early!")
	c.waitSteered(kubelet)
	t.Logf("that took %s", time.Since(began).Round(100*time.Millisecond))
	c.wantUnharmed(lab.Clients{kubelet})
	c.must(equal("redials of the others", c.wantUnharmed(append(lab.Clients{terminal}, controllers...)).Dials, 0))
	newDoctorNode(t, c.Lab, c.worker).examine("--kubeconfig="+conf).says(fmt.Sprintf("kubectl[%d]", terminal.Pid()), "restart it")
	terminal.Close()
	c.wantSpread(c.worker.NewPod("pod").Dial(lab.Floating, 1), lab.Floating)

	t.Log("the balancer freezes, the agent restarts, and a member is removed")
	haproxy.Freeze()
	c.agent.Restart()
	c.agent.WaitHeartbeats(c.Backends()...)
	c.waitLeadsTo(lab.Floating, c.Backends()...)
	c.waitUnprotected(c.agent, soon)
	c.waitWarning(c.agent, "endpoint-silent", lab.Floating.String())
	victim := c.Servers[slices.Index(c.Backends(), kubelet.Stats().Peer)]
	survivors := slices.DeleteFunc(slices.Clone(c.Servers), func(s *lab.Server) bool { return s == victim })
	c.MoveLeader(survivors[0])
	c.ageWatches(controllers)
	controllers.Reset()
	victim.RemoveMember()
	c.waitMoved(append(lab.Clients{kubelet}, controllers...), victim)
	c.wantOnlyEtcdErrors(controllers)
	echo := front.AddrPort(family, 8080)
	front.StartEcho(echo)
	service := c.NewService("default", "new", 80, echo.Port())
	service.SetEndpoints(echo)
	c.waitDial(service.Address, lab.OK)

	t.Log("nothing holds up the removal, which hands kubelet back to the balancer")
	victim.APIServer.Kill()
	haproxy.Thaw()
	kubelet.WaitWorking()
	kubelet.Reset()
	c.must(equal("a dry run", c.apivip("uninstall", "--hand-back=1m", "--dry-run"), "Nothing on this node depends on apivip.\n"))
	c.agent.Stop()
	c.wantRemoved()
	c.wantSpread(c.worker.Dial(lab.Floating, 1), lab.Floating)
	c.Eventually(soon, func() error { return equal("kubelet's peer", kubelet.Stats().Peer, lab.Floating) })
	c.wantUnharmed(lab.Clients{kubelet})
}

// A server fails while the node has no agent, and a controller there is from before the install.
func TestANewAgentMovesEarlyClientsOffAFailedServer(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2})
	victim := c.Followers()[0]
	c.worker.Translate(c.Service(), victim.Backend())
	controller := c.StartClients(c.worker.NewPod("controller"), c.load(), 1, victim)
	c.startAgent(lab.AgentOptions{})
	c.waitSaved(c.Backends()...)
	c.agent.Stop()
	c.ageWatches(controller)
	victim.PartitionPort(lab.APIServerPort, c.worker)

	c.agent.Start()

	c.waitMoved(controller, victim)
	c.must(equal("how its connection ended", controller[0].Stats().BrokenBy, lab.EOF))
}

// Cilium has connected a controller straight to a server before the install, and conntrack knows nothing of it.
func TestEarlyClientsOfASocketBalancerAreMoved(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2})
	victim := c.Followers()[0]
	c.worker.BalanceSockets(c.Service(), victim.Backend())
	controller := c.StartClients(c.worker.NewPod("controller"), c.load(), 1, victim)
	c.startAgent(lab.AgentOptions{})
	c.waitInUseByPods()
	c.waitUnprotected(c.agent, soon)
	c.ageWatches(controller)

	victim.PartitionPort(lab.APIServerPort, c.worker)

	c.waitMoved(controller, victim)
	c.wantUnharmed(controller)
}

// The controlPlaneEndpoint is a name. kubeadm has the control plane's own kubelets dial their own apiservers.
func TestAnEndpointsNameIsFollowed(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2, SANs: []string{apiName}})
	a, front := c.Servers[0], c.NewMachine("balancer")
	c.Float(front)
	old, renewed, extra := lab.Floating, front.AddrPort(family, lab.APIServerPort), netip.AddrPortFrom(lab.Spare(100), 8443)
	front.StartNginx(old, c.Backends())
	front.StartNginx(renewed, c.Backends())
	answer := func(addresses ...netip.AddrPort) {
		names := map[string][]netip.Addr{"extra.test": {extra.Addr()}}
		for _, address := range addresses {
			names[apiName] = append(names[apiName], address.Addr())
		}
		c.worker.SetHosts(names)
		a.SetHosts(names)
	}
	answer(old)
	c.PublishEndpoint(apiName + ":6443")
	conf := c.configureKubelet(c.worker, kubeletConf, apiName+":6443")
	c.configureKubelet(a.Machine, kubeletConf, a.Backend().String())
	c.startAgent(lab.AgentOptions{Config: configOf("extraVIPs: [{address: extra.test:8443}]")})
	beside := c.startAgentOn(a.Machine, lab.AgentOptions{})
	own := a.Backend().String() + " own-apiserver"

	c.waitEndpoints(c.agent, old.String()+" adopted")
	c.waitEndpoints(beside, own, old.String()+" adopted")
	c.wantSpread(a.StartDialerAs("kubelet").Dial(a.Backend(), 2), a.Backend())
	c.waitLeadsTo(extra, c.Backends()...)

	t.Log("kube-proxy needs no edit that an upgrade could undo")
	a.StartKubeProxyWith(conf)
	c.Eventually(soon, func() error {
		connections := 0
		for _, b := range beside.Status().Backends {
			connections += b.Connections
		}
		return equal("it is connected through the VIP", connections > 0, true)
	})
	c.waitUnprotected(beside, soon)

	t.Log("the name moves to another balancer")
	extra = netip.AddrPortFrom(lab.Spare(101), 8443)
	answer(renewed)
	c.waitEndpoints(c.agent, renewed.String()+" adopted")
	c.waitEndpoints(beside, own, renewed.String()+" adopted")
	c.wantSpread(c.worker.Dial(renewed, 2), c.Backends()...)
	c.wantSpread(c.worker.Dial(old, 1), old)
	c.waitLeadsTo(extra, c.Backends()...)

	t.Log("and then to the servers themselves, which others may dial for their own sake")
	answer(c.Backends()...)
	c.waitEndpoints(c.agent, a.Backend().String()+" shared", c.Servers[1].Backend().String()+" shared")
	c.wantSpread(c.worker.StartDialerAs("kubelet").Dial(a.Backend(), 2), c.Backends()...)
	c.wantSpread(c.worker.Dial(a.Backend(), 2), a.Backend())
	c.must(c.agent.Ready())

	t.Log("after a reboot with no DNS, the extra VIP is back, and the endpoint waits for the agent")
	c.waitSavedText(extra.Addr().String())
	c.worker.Reboot()
	c.worker.SetHosts(nil)
	c.apivip("restore")
	c.wantSpread(c.worker.Dial(extra, 2), c.Backends()...)
	c.wantSpread(c.worker.StartDialerAs("kubelet").Dial(a.Backend(), 2), a.Backend())
}

func TestAFloatingEndpoint(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2, SANs: []string{lab.Floating.Addr().String()}})
	a, b := c.Servers[0], c.Servers[1]
	c.Float(a.Machine)
	c.PublishEndpoint(lab.Floating.String())
	conf := c.configureKubelet(c.worker, kubeletConf, lab.Floating.String())
	c.startAgent(lab.AgentOptions{})
	onA, onB := c.startAgentOn(a.Machine, lab.AgentOptions{}), c.startAgentOn(b.Machine, lab.AgentOptions{})
	adopted, held := lab.Floating.String()+" adopted", lab.Floating.String()+" held-here"

	c.waitEndpoints(c.agent, adopted)
	c.waitEndpoints(onA, held)
	c.waitEndpoints(onB, adopted)
	c.wantSpread(a.Dial(lab.Floating, 2), lab.Floating)
	kubelet := lab.Clients{c.startAs("kubelet", c.worker, conf)}
	kubelet.Reset()

	c.Float(b.Machine)

	c.waitEndpoints(onA, adopted)
	c.waitEndpoints(onB, held)
	c.wantSpread(a.Dial(lab.Floating, 2), c.Backends()...)
	c.wantSpread(b.Dial(lab.Floating, 2), lab.Floating)
	c.must(equal("kubelet's redials", c.wantUnharmed(kubelet).Dials, 0))
	c.waitNoWarnings(onA)

	t.Log("the last release takes over, and adopts the address too")
	released, err := programs.Released()
	c.must(err)
	c.agent.Options.Binary = released
	c.agent.Restart()
	c.waitEndpoints(c.agent, adopted)
	c.waitNoWarnings(c.agent)
	c.Eventually(soon, func() error {
		_, err := os.Stat(filepath.Join(c.worker.BPFFS, fmt.Sprint("v", maps.Layout)))
		return equal("this build's pins are gone", os.IsNotExist(err), true)
	})
	c.must(equal("a dial is steered at once", slices.Contains(c.Backends(), c.worker.Dial(lab.Floating, 1)[0].Peer), true))
	c.waitSpread(lab.Floating, c.Backends()...)

	t.Log("this build inherits the adopted address from that release's maps")
	c.agent.Kill()
	pins, err := loader.Open(c.worker.BPFFS)
	c.must(err)
	defer pins.Close()
	inherited, err := routes.Routes(pins.Maps())
	c.must(err)
	i := slices.IndexFunc(inherited, func(r model.Route) bool { return r.VIP == lab.Floating })
	c.must(equal("it is among the routes", i >= 0, true))
	c.must(equal("its kind", inherited[i].Kind, model.AdoptedVIP))
	c.must(equal("it works without apivip", inherited[i].Works, true))
	c.must(equal("its backends", fmt.Sprint(inherited[i].Node), fmt.Sprint(c.Backends())))
}

// Kubespray's nginx is real. For the others, nginx stands in at their ports and paths.
func TestABalancerOnLoopback(t *testing.T) {
	here := loopback.Addr().String()
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2, SANs: []string{here, "localhost"}})
	c.StartHeartbeats()
	var checks []func()
	for _, installer := range []struct {
		name, kubelet, path, host string
		port                      uint16
	}{
		{"kubespray", "kubelet", kubeletConf, "localhost", 6443},
		{"k3s", "k3s-agent", "var/lib/rancher/k3s/agent/kubelet.kubeconfig", here, 6444},
		{"rke2", "kubelet", "var/lib/rancher/rke2/agent/kubelet.kubeconfig", here, 6443},
		{"talos", "kubelet", "etc/kubernetes/kubeconfig-kubelet", here, 7445},
	} {
		node, listen := c.NewMachine(installer.name), local(installer.port)
		nginx := node.StartNginx(listen, c.Backends())
		conf := c.configureKubelet(node, installer.path, net.JoinHostPort(installer.host, fmt.Sprint(installer.port)))
		kubelet := c.startLikeKubelet(installer.kubelet, node, conf)
		c.startAs("other", node, conf)
		kubelet.Reset()

		agent := c.startAgentOn(node, lab.AgentOptions{})

		// All four wait for their samples together.
		checks = append(checks, func() {
			t.Log(installer.name)
			c.waitUnprotected(agent, time.Minute, "nginx proxy", "other early!")
			c.waitSteered(kubelet)
			c.wantUnharmed(lab.Clients{kubelet})
			c.waitNoWarnings(agent)
			nginx.Freeze()
			_, err := node.Kubectl(conf, "get", "--raw=/version")
			c.must(err)
			nginx.Thaw()
			_, err = node.Apivip("uninstall", "--dry-run")
			c.must(err)
			node.Destroy()
		})
	}
	for _, check := range checks {
		check()
	}
}

func TestWhatIsNotAdopted(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2, SANs: []string{apiName}})
	front := c.NewMachine("front")
	gateway, plain, router, dead := front.AddrPort(family, 1), front.AddrPort(family, 2), front.AddrPort(family, 3), front.AddrPort(family, 4)
	c.StartGateway(front, gateway)
	front.StartNginx(plain, c.Backends())
	front.StartHAProxy(router, c.Backends(), lab.HAProxyByName(apiName))
	lost := c.NewMachine("lost")
	c.configureKubelet(lost, kubeletConf, "nowhere.test:6443")
	defer c.waitWarning(c.startAgentOn(lost, lab.AgentOptions{}), "endpoint-unresolved", "nowhere.test")
	for i, tc := range []struct {
		address            netip.AddrPort
		host, config       string
		state, text, stuck string
	}{
		{gateway, front.Addr(family).String(), "", "ends-tls", "terminates TLS", "kubelet load_balancer"},
		{plain, "other.test", "", "name-missing", "add other.test to", "kubelet load_balancer!"},
		{plain, apiName, "adopt: {enabled: false}", "off", "adopt.enabled", "kubelet load_balancer!"},
		{dead, apiName, "", "never-answered", "has not answered", ""},
		{router, apiName, "", "shared", "only for kubelet and kube-proxy", ""},
	} {
		node := c.NewMachine(fmt.Sprint("node-", i))
		node.SetHosts(map[string][]netip.Addr{apiName: {front.Addr(family)}, "other.test": {front.Addr(family)}})
		c.configureKubelet(node, kubeletConf, net.JoinHostPort(tc.host, fmt.Sprint(tc.address.Port())))

		agent := c.startAgentOn(node, lab.AgentOptions{Config: configOf(tc.config)})

		c.waitEndpoints(agent, fmt.Sprint(tc.address, " ", tc.state))
		if tc.stuck != "" {
			c.wantSpread(node.StartDialerAs("kubelet").DialWith(lab.DialOptions{To: tc.address, Hold: true}), tc.address)
			c.waitUnprotected(agent, soon, tc.stuck)
		}
		if tc.address != dead {
			c.wantSpread(node.Dial(tc.address, 1), tc.address)
		}
		out, err := node.Apivip("status")
		c.must(errors.Join(err, equal("status says why: "+out, strings.Contains(out, tc.text), true)))
		c.must(equal("it is a VIP", slices.ContainsFunc(agent.Status().VIPs, func(v status.VIP) bool { return v.Kind == model.AdoptedVIP }), tc.state == "shared"))
		node.Destroy()
	}
}
