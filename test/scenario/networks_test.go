package scenario_test

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

func secondAddresses(servers ...*lab.Server) (addresses []netip.AddrPort) {
	for _, s := range servers {
		addresses = append(addresses, netip.AddrPortFrom(s.SecondAddr(family), lab.APIServerPort))
	}
	return addresses
}

func (c *cluster) serverOf(s *lab.Server) status.Server {
	servers := c.agent.Status().Servers
	if i := slices.IndexFunc(servers, func(shown status.Server) bool { return shown.Node == s.Name }); i >= 0 {
		return servers[i]
	}
	return status.Server{}
}

// drainUntilEmpty leaves the server undrained again.
func (c *cluster) drainUntilEmpty(s *lab.Server, clients lab.Clients) {
	c.t.Helper()
	c.ageWatches(clients)
	c.annotateNode(s.Name, model.DrainAnnotation, "true")
	c.waitMoved(clients, s)
	c.Eventually(soon, func() error { return equal("connections to "+s.Name, c.serverOf(s).Connections, 0) })
	c.must(equal("its state", c.serverOf(s).State, model.Draining))
	for _, dial := range c.worker.Dial(c.Service(), 12) {
		c.must(equal(fmt.Sprintf("%+v fails or reaches %s", dial, s), dial.Outcome != lab.OK || lab.OnFirstNetwork(dial.Peer) == s.Backend(), false))
	}
	c.wantUnharmed(clients)
	c.annotateNode(s.Name, model.DrainAnnotation, "false")
}

// The Nodes report one network, and the apiservers advertise another.
func TestTwoNetworks(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2, Network: lab.TwoNetworks})
	victim := c.Servers[1]
	c.agent = c.worker.StartAgent(lab.AgentOptions{Kubeconfig: c.Kubeconfig(c.Servers[0].Backend()), Config: configOf("drainWindow: 6s")})
	c.agent.WaitReady()

	c.Notef("nothing says whose the advertised addresses are, so the Nodes' are used")
	c.waitLeadsTo(c.Service(), secondAddresses(c.Servers...)...)
	c.drainUntilEmpty(victim, c.startClients(c.worker))

	c.Notef("heartbeats say so, and a drain covers the connections to both")
	c.waitLeadsTo(c.Service(), secondAddresses(c.Servers...)...)
	before := c.startClients(c.worker)
	c.startHeartbeats()
	c.waitLeadsTo(c.Service(), c.Backends()...)
	c.must(sameSet(c.serverOf(victim).Addresses, append(secondAddresses(victim), victim.Backend())))
	c.drainUntilEmpty(victim, append(before, c.startClients(c.worker)...))
}

// The apiservers advertise an external address that no node can reach.
func TestAdvertisedBehindNAT(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Network: lab.NAT})
	seed, others := c.Servers[0], c.Backends()[1:]
	c.WaitListed(c.Servers...)
	c.startAgent(lab.AgentOptions{})
	c.startHeartbeats()
	c.agent.WaitState(model.Standby, seed.Advertised())
	findings, _ := c.worker.Apivip("doctor", "--kubeconfig="+c.agent.Options.Kubeconfig) // it may find other things
	if !strings.Contains(findings, "from 3 of 3") || strings.Contains(findings, "backend-unreachable") {
		t.Errorf("the doctor takes NAT for a fault:\n%s", findings)
	}

	seed.APIServer.Kill()

	c.waitLeadsTo(c.Service(), others...)
	c.wantSpread(c.worker.Dial(c.Service(), 20), others...)
	c.wantSpread(c.worker.NewPod("pod").Dial(c.Service(), 20), others...)
}

// This stands in for k0s. The servers have no Nodes, and all advertise a router that goes by TLS name.
func TestServersWithNoNodes(t *testing.T) {
	t.Parallel()
	c := &cluster{Lab: lab.New(t), t: t}
	front := c.NewMachine("router")
	c.ControlPlane = c.StartControlPlane(lab.ControlPlaneOptions{NoEtcdFailover: true, Balancer: front, SANs: []string{apiName}})
	c.worker = c.NewMachine("worker")
	router := front.StartHAProxy(c.Servers[0].Advertised(), c.Backends(), lab.HAProxyByName(apiName)).Address
	var seeds []string
	for _, s := range c.Servers {
		c.must(c.Admin().CoreV1().Nodes().Delete(t.Context(), s.Name, metav1.DeleteOptions{}))
		seeds = append(seeds, strconv.Quote(s.Backend().String()))
	}
	seedsLine := "seeds: [" + strings.Join(seeds, ", ") + "]\n"
	c.worker.SetHosts(map[string][]netip.Addr{apiName: {router.Addr()}})
	c.configureKubelet(c.worker, kubeletConf, net.JoinHostPort(apiName, fmt.Sprint(router.Port())))

	c.startAgent(lab.AgentOptions{Config: configOf(seedsLine)})
	c.waitLeadsTo(router, c.Backends()...)

	for _, s := range c.Servers {
		options := s.HeartbeatOptions()
		options.Config += seedsLine
		c.beside = append(c.beside, s.StartAgent(options))
	}
	c.WaitReporting(c.beside...)
	c.agent.WaitHeartbeats(c.Backends()...)
	c.waitLeadsTo(router, c.Backends()...)
	victim := c.Followers()[0]
	clients := c.startClients(c.worker)
	c.ageWatches(clients)
	stuck := clients.On(victim)

	removed := victim.RemoveMember()

	c.wantEvicted(clients, stuck, victim, model.Hard, removed)
	c.wantOnlyEtcdErrors(clients)
}

// All advertise one TCP balancer, which goes on sending clients to a removed member.
func TestBalancerAdvertised(t *testing.T) {
	t.Parallel()
	c := &cluster{Lab: lab.New(t), t: t}
	balancer := c.NewMachine("balancer")
	c.ControlPlane, c.worker = c.StartControlPlane(lab.ControlPlaneOptions{NoEtcdFailover: true, Balancer: balancer}), c.NewMachine("worker")
	advertised := balancer.StartHAProxy(c.Servers[0].Advertised(), c.Backends(), lab.HAProxyUnchecked).Address
	c.startAgent(lab.AgentOptions{Kubeconfig: c.Kubeconfig(advertised)})
	c.agent.WaitState(model.Standby, advertised)
	c.startHeartbeats()
	victim := c.Followers()[0]
	clients := append(c.startClients(c.worker), c.startClients(c.worker.NewPod("pod"))...)
	c.ageWatches(clients)
	stuck := clients.On(victim)

	removed := victim.RemoveMember()

	c.wantEvicted(clients, stuck, victim, model.Hard, removed)
	c.wantOnlyEtcdErrors(clients)
	c.must(c.agent.InState(model.Standby, advertised))
}
