package scenario_test

import (
	"errors"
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
	"github.com/apivip/apivip/test/lab"
)

// RKE2's servers have a supervisor beside each apiserver. Echoes play it.
const supervisorPort = 9345

var (
	supervisorVIP   = local(7345)
	supervisorEntry = fmt.Sprintf("- {address: %q, backendPort: %d, check: tcp}", supervisorVIP, supervisorPort)
)

func startSupervisor(s *lab.Server) *lab.Echo {
	return s.StartEcho(s.AddrPort(family, supervisorPort))
}

// waitSpread is waitLeadsTo, and then sees the kernel do it.
func (c *cluster) waitSpread(vip netip.AddrPort, backends ...netip.AddrPort) {
	c.t.Helper()
	c.waitLeadsTo(vip, backends...)
	c.wantSpread(c.worker.Dial(vip, 2*len(backends)), backends...)
}

// holdOneEach returns a process with an idle connection to each of the backends.
func (c *cluster) holdOneEach(vip netip.AddrPort, backends ...netip.AddrPort) *lab.Dialer {
	c.t.Helper()
	c.waitLeadsTo(vip, backends...)
	holder := c.worker.StartDialer()
	c.wantSpread(holder.DialWith(lab.DialOptions{To: vip, Count: len(backends), Hold: true}), backends...)
	return holder
}

// wasReset returns an error unless the connections to these backends were reset,
// and all the others are open.
func wasReset(holder *lab.Dialer, backends ...netip.AddrPort) error {
	var errs []error
	for _, dial := range holder.Dials() {
		want := lab.Pending
		if slices.Contains(backends, dial.Peer) {
			want = lab.Reset
		}
		errs = append(errs, equal("the connection to "+dial.Peer.String(), dial.End, want))
	}
	return errors.Join(errs...)
}

func TestTheOldBalancerIsSwitchedOff(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2})
	a, b := c.Servers[0], c.Servers[1]
	balancer, pod := c.NewMachine("balancer"), c.worker.NewPod("pod")
	haproxy := balancer.StartHAProxy(balancer.AddrPort(family, lab.APIServerPort), c.Backends(), lab.HAProxyStock)
	// Like kubeadm's controlPlaneEndpoint, this name is in every apiserver's certificate.
	names := map[string][]netip.Addr{"kubernetes": {haproxy.Address.Addr()}}
	c.worker.SetHosts(names)
	pod.SetHosts(names)
	kubeconfig := c.KubeconfigWith(lab.KubeconfigOptions{Server: fmt.Sprint("kubernetes:", lab.APIServerPort)})
	load := lab.ClientOptions{Kubeconfig: kubeconfig, Informers: 1}
	clients := lab.Clients{c.StartClient(c.worker, load), c.StartClient(pod, load)}
	c.startAgent(lab.AgentOptions{Kubeconfig: kubeconfig, Config: configOf()})
	clients.WaitWorking()
	clients.Reset()
	waitPeers := func(among ...netip.AddrPort) {
		t.Helper()
		for _, client := range clients {
			c.Eventually(soon, func() error {
				if peer := client.Stats().Peer; !slices.Contains(among, peer) {
					return fmt.Errorf("%s is connected to %s, want one of %v", client, peer, among)
				}
				return nil
			})
		}
	}

	t.Log("its address becomes a VIP: new dials go straight to the apiservers, and old connections stay")
	c.agent.SetConfig(configOf(fmt.Sprintf("extraVIPs: [{address: %q}]", haproxy.Address)))
	c.waitSpread(haproxy.Address, c.Backends()...)
	waitPeers(haproxy.Address)
	c.must(equal("redials", c.wantUnharmed(clients).Dials, 0))

	t.Log("it is stopped, and its machine taken away")
	haproxy.Stop()
	waitPeers(c.Backends()...)
	balancer.Destroy()
	c.wantUnharmed(clients)

	t.Log("the agent's own kubeconfig still names it, and the agent starts without it")
	c.agent.Restart()
	c.agent.WaitReady()
	c.waitInUse(c.agent, c.Backends()...)

	t.Log("the clients outlive each server")
	for _, turn := range [][2]*lab.Server{{a, b}, {b, a}} {
		lost, left := turn[0], turn[1]
		c.waitLeadsTo(haproxy.Address, c.Backends()...)
		lost.PartitionPort(lab.APIServerPort, c.worker)
		waitPeers(left.Backend())
		c.wantOnlyCutAnswers(clients)
		lost.Heal()
	}
}

func TestAPairOfPortsFailsOverIndependently(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2})
	a, b := c.Servers[0], c.Servers[1]
	echo := startSupervisor(a)
	supervisorA, supervisorB := echo.Address, startSupervisor(b).Address
	c.startAgent(lab.AgentOptions{Config: configOf("drainWindow: 2s", "extraVIPs:", supervisorEntry)})
	onB := c.startAgentOn(b.Machine, c.agent.Options)
	clients := c.startClients(c.worker)
	apiserversAreLeftAlone := func() {
		t.Helper()
		c.must(leadsTo(c.agent, loopback, c.Backends()...))
		c.wantSpread(c.worker.Dial(loopback, 4), c.Backends()...)
		c.must(equal("redials to apiservers", c.wantUnharmed(clients).Dials, 0))
	}

	t.Log("one machine's supervisor falls silent")
	holder := c.holdOneEach(supervisorVIP, supervisorA, supervisorB)
	c.Eventually(soon, func() error { return leadsTo(onB, supervisorVIP, supervisorA, supervisorB) })
	a.PartitionPort(supervisorPort, c.worker, b.Machine)
	c.Eventually(soon, func() error { return wasReset(holder, supervisorA) })
	c.waitSpread(supervisorVIP, supervisorB)
	apiserversAreLeftAlone()

	t.Log("the other server leaves it too, though only its own is left to answer")
	c.Eventually(soon, func() error { return leadsTo(onB, supervisorVIP, supervisorB) })
	onB.Stop()
	a.Heal()
	c.waitSpread(supervisorVIP, supervisorA, supervisorB)

	t.Log("it exits")
	echo.Close()
	c.waitSpread(supervisorVIP, supervisorB)
	apiserversAreLeftAlone()
	startSupervisor(a)
	c.must(wasReset(holder, supervisorA))

	holder = c.holdOneEach(supervisorVIP, supervisorA, supervisorB)
	onlyAPIClientsLeaveA := func() {
		t.Helper()
		c.waitSpread(loopback, b.Backend())
		c.Eventually(soon, func() error { return equal("clients on the other server", len(clients.On(b)), len(clients)) })
		c.Consistently(time.Second, func() error {
			return errors.Join(wasReset(holder), leadsTo(c.agent, supervisorVIP, supervisorA, supervisorB))
		})
		c.wantSpread(c.worker.Dial(supervisorVIP, 4), supervisorA, supervisorB)
	}

	t.Log("its apiserver falls silent")
	a.PartitionPort(lab.APIServerPort, c.worker)
	onlyAPIClientsLeaveA()
	a.Heal()
	c.waitInUse(c.agent, c.Backends()...)

	t.Log("a drain of its Node moves both ports")
	c.annotateNode(a.Name, model.DrainAnnotation, "true")
	c.waitSpread(loopback, b.Backend())
	c.waitSpread(supervisorVIP, supervisorB)
	c.Eventually(soon, func() error { return wasReset(holder, supervisorA) })
	c.annotateNode(a.Name, model.DrainAnnotation, "false")
	c.waitInUse(c.agent, c.Backends()...)

	t.Log("its apiserver exits")
	holder = c.holdOneEach(supervisorVIP, supervisorA, supervisorB)
	a.APIServer.Kill()
	onlyAPIClientsLeaveA()
}

// agentKubeconfig has what an agent's own roles allow, and so no EndpointSlices
// outside the namespace default.
func (c *cluster) agentKubeconfig(account string) string {
	c.t.Helper()
	c.kubectl(c.Servers[0], "create", "clusterrole", account, "--verb=get,list,watch", "--resource=nodes,services,endpoints,leases")
	c.letReadSlices("default", account)
	c.kubectl(c.Servers[0], "-n", "kube-public", "create", "role", account, "--verb=get", "--resource=configmaps")
	c.kubectl(c.Servers[0], "-n", "kube-public", "create", "rolebinding", account, "--role="+account, "--serviceaccount="+lab.Namespace+":"+account)
	return c.KubeconfigWith(lab.KubeconfigOptions{ServiceAccount: account, ClusterRole: account})
}

// letReadSlices runs the commands in docs/reference/extra-vips.md.
func (c *cluster) letReadSlices(namespace, account string) {
	c.t.Helper()
	c.kubectl(c.Servers[0], "-n", namespace, "create", "role", "apivip-read-slices", "--verb=list,watch", "--resource=endpointslices")
	c.kubectl(c.Servers[0], "-n", namespace, "create", "rolebinding", "apivip-read-slices", "--role=apivip-read-slices",
		"--serviceaccount="+lab.Namespace+":"+account)
}

func TestEachExtraVIPKeepsItsLastKnownGood(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 1})
	server := c.Servers[0]
	service := c.NewService("kube-system", "registry", 443, 5000)
	var endpoints []netip.AddrPort
	for _, name := range []string{"registry-a", "registry-b", "registry-c"} {
		m := c.NewMachine(name)
		endpoints = append(endpoints, m.StartEcho(m.AddrPort(family, 5000)).Address)
	}
	service.SetEndpoints(endpoints...)
	balancer, supervisor := spare(100), startSupervisor(server).Address
	c.startAgent(lab.AgentOptions{Kubeconfig: c.agentKubeconfig("worker"), Config: configOf("extraVIPs:",
		fmt.Sprintf("- {address: %q}", balancer),
		supervisorEntry,
		fmt.Sprintf("- {address: %q, service: kube-system/registry, check: tcp}", service.Address),
	)})
	allWork := func() {
		t.Helper()
		c.wantSpread(c.worker.Dial(balancer, 2), server.Backend())
		c.wantSpread(c.worker.Dial(supervisorVIP, 2), supervisor)
		c.wantSpread(c.worker.Dial(service.Address, 6), endpoints...)
	}

	t.Log("a Service needs a Role in its namespace")
	c.waitWarning(c.agent, "source-extra-vip", "kube-system/registry")
	c.letReadSlices("kube-system", "worker")
	holder := c.holdOneEach(service.Address, endpoints...)
	c.waitNoWarnings(c.agent)
	c.waitLeadsTo(supervisorVIP, supervisor)
	allWork()

	t.Log("an endpoint that it drops keeps its connections, and gets no more")
	endpoints = endpoints[:2]
	service.SetEndpoints(endpoints...)
	c.waitSpread(service.Address, endpoints...)
	staysPut := func() error { return errors.Join(wasReset(holder), leadsTo(c.agent, service.Address, endpoints...)) }

	t.Log("when it drops them all, nothing changes")
	service.SetEndpoints()
	c.Eventually(soon, func() error {
		return equal("the slice still names one", slices.ContainsFunc(c.agent.Status().ExtraBackends, func(b status.ExtraBackend) bool {
			return slices.Contains(b.Sources, model.SourceEndpoints)
		}), false)
	})
	c.Consistently(time.Second, staysPut)
	allWork()
	c.waitSaved(server.Backend(), supervisor, endpoints[0], endpoints[1])

	t.Log("nor when the agent starts with the API out of reach")
	c.agent.Stop()
	server.PartitionPort(lab.APIServerPort, c.worker)
	c.agent.Start()
	c.Eventually(soon, func() error {
		return equal("it has given up a dial", strings.Contains(c.agent.Backend(server.Backend()).Reason, "timeout"), true)
	})
	c.Consistently(time.Second, staysPut)
	c.must(errors.Join(leadsTo(c.agent, balancer, server.Backend()), leadsTo(c.agent, supervisorVIP, supervisor)))
	server.Heal()
	allWork()

	t.Log("after a reboot, restore brings all three VIPs back with no network")
	c.worker.Reboot()
	c.must(equal("a dial before it", c.worker.Dial(supervisorVIP, 1)[0].Outcome, lab.Refused))
	c.worker.Unplug()
	c.apivip("restore")
	c.worker.Plug()
	allWork()

	t.Log("a VIP that leaves the config is gone, from the state file too")
	c.agent.Start()
	c.agent.WaitReady()
	allWork()
	c.agent.SetConfig(configOf("extraVIPs:", supervisorEntry))
	c.waitDial(service.Address, lab.Unreachable)
	c.must(equal("dials to the balancer that fail", len(c.worker.StartDialer().DialWith(lab.DialOptions{To: balancer, Timeout: time.Second}).Failed()), 1))
	c.wantSpread(c.worker.Dial(supervisorVIP, 1), supervisor)
	c.Eventually(soon, func() error {
		saved, err := os.ReadFile(filepath.Join(c.worker.StateDir, "state.json"))
		return errors.Join(err, equal("an endpoint is saved", strings.Contains(string(saved), endpoints[0].String()), false))
	})
}
