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

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

// wantBackWithin fails unless a client has a success that soon after a server is ready.
func (c *cluster) wantBackWithin(limit time.Duration, client *lab.Client, server *lab.Server) {
	c.t.Helper()
	ready := server.WaitReady()
	took := client.WaitWorking().LastSuccess.Sub(ready)
	c.t.Logf("the client worked %s after %s was ready", took.Round(time.Millisecond), server)
	c.must(equal("it was back in time", took < limit, true))
}

func TestFailBack(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2})
	c.startAgent(lab.AgentOptions{})
	client := c.StartClient(c.worker, lab.ClientOptions{Kubeconfig: c.Kubeconfig(c.Service())})
	a, b := c.Servers[0], c.Servers[1]

	for _, restart := range []bool{false, true} {
		a.APIServer.Kill()
		c.WaitListed(b)
		c.Eventually(soon, func() error {
			return equal("listed", slices.Contains(c.agent.Backend(a.Backend()).Sources, model.SourceEndpoints), false)
		})
		b.APIServer.Kill()
		if restart {
			c.agent.Options.Kubeconfig = c.Kubeconfig(b.Backend()) // only the state file names A
			c.agent.Restart()
		}

		a.APIServer.Start()

		c.wantBackWithin(2*time.Second, client, a)
		b.APIServer.Start()
		c.waitInUse(c.agent, c.Backends()...)
	}
}

func TestStaleEndpoint(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{})
	c.startAgent(lab.AgentOptions{})
	c.WaitListed(c.Servers...)
	a := c.Servers[0]

	var dials lab.Dials
	pace := time.NewTicker(time.Second / 50)
	defer pace.Stop()
	for i := range 200 {
		if <-pace.C; i == 20 {
			a.APIServer.Signal(unix.SIGKILL)
		}
		if i == 40 {
			c.must(equal("still in the EndpointSlice", slices.Contains(c.Listed(), a.Backend()), true))
		}
		dials = append(dials, c.worker.Dial(c.Service(), 1)...)
	}

	refused := slices.DeleteFunc(dials, func(d lab.Dial) bool { return d.Outcome != lab.Refused })
	c.must(equal(fmt.Sprintf("at most one of %d refusals", len(refused)), len(refused) <= 1, true))
	c.must(c.agent.InState(model.Down, a.Backend()))
}

// setSlice makes the EndpointSlice say something that is not true.
func (c *cluster) setSlice(backends ...netip.AddrPort) {
	c.t.Helper()
	slices := c.Admin().DiscoveryV1().EndpointSlices("default")
	_ = slices.Delete(c.t.Context(), "kubernetes", metav1.DeleteOptions{}) // there may be none
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: "kubernetes", Labels: map[string]string{discoveryv1.LabelServiceName: "kubernetes"}},
		AddressType: discoveryv1.AddressType(family.String()),
		Ports:       []discoveryv1.EndpointPort{{Name: new("https"), Port: new(int32(c.Servers[0].Backend().Port()))}},
	}
	for _, backend := range backends {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{backend.Addr().String()}})
	}
	_, err := slices.Create(c.t.Context(), slice, metav1.CreateOptions{})
	c.must(err)
}

func TestStaleVoice(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2, APIServerFlags: []string{"--endpoint-reconciler-type=none"}})
	short := c.Backends()
	c.setSlice(short...)
	c.startAgent(lab.AgentOptions{})
	pod := c.worker.NewPod("pod")

	t.Log("the control plane grows, and the slice stays short")
	c.AddServer(c.NewMachine("cp-c"))
	c.waitInUse(c.agent, c.Backends()...)
	c.wantSpread(c.worker.Dial(c.Service(), 6), c.Backends()...)
	c.wantSpread(pod.Dial(c.Service(), 6), short...) // network policies follow the slice

	t.Log("the slice and the Nodes turn empty")
	c.setSlice()
	c.must(c.Admin().CoreV1().Nodes().DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	c.Eventually(soon, func() error {
		sources := c.agent.Backend(short[1]).Sources
		return equal("still named", slices.Contains(sources, model.SourceEndpoints) || slices.Contains(sources, model.SourceNode), false)
	})
	c.must(c.agent.InState(model.Active, c.Backends()...))
	c.wantSpread(pod.Dial(c.Service(), 6), c.Backends()...)

	t.Log("with no slice at all, Endpoints takes its place")
	c.must(c.Admin().DiscoveryV1().EndpointSlices("default").Delete(t.Context(), "kubernetes", metav1.DeleteOptions{}))
	_ = c.Admin().CoreV1().Endpoints("default").Delete(t.Context(), "kubernetes", metav1.DeleteOptions{}) // there may be none
	//nolint:staticcheck // deprecated, and the point of this step
	_, err := c.Admin().CoreV1().Endpoints("default").Create(t.Context(), &corev1.Endpoints{
		ObjectMeta: metav1.ObjectMeta{Name: "kubernetes"},
		Subsets: []corev1.EndpointSubset{{
			Addresses: []corev1.EndpointAddress{{IP: short[1].Addr().String()}},
			Ports:     []corev1.EndpointPort{{Name: "https", Port: int32(short[1].Port())}},
		}},
	}, metav1.CreateOptions{})
	c.must(err)
	c.Eventually(soon, func() error { return sameSet(vipOf(c.agent, c.Service()).PodBackends, short[1:]) })
}

func TestColdStart(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{})
	c.startAgent(lab.AgentOptions{})
	c.waitSaved(c.Backends()...)
	c.worker.Reboot()
	for _, s := range c.Servers {
		s.APIServer.Kill()
	}
	c.Servers[0].Unplug()

	// As after an install on kubelet's side: the kubeconfig itself names the VIP.
	c.agent.Options.Kubeconfig = c.Kubeconfig(loopback)
	c.agent.Start()
	c.agent.WaitReady()
	client := c.StartClient(c.worker, lab.ClientOptions{Kubeconfig: c.Kubeconfig(c.Service()), Timeout: time.Second})
	c.Servers[2].APIServer.Start()

	c.wantBackWithin(5*time.Second, client, c.Servers[2])
}

func TestReplaced(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{})
	old := slices.Clone(c.Servers)
	late := c.NewMachine("late")
	late.SetHosts(map[string][]netip.Addr{"cp.example.com": {old[0].Addr(family)}})
	lateAgent := c.startAgentOn(late, lab.AgentOptions{Config: configOf("seeds: [cp.example.com:6443]")})
	c.startAgent(lab.AgentOptions{Config: configOf("forgetAfter: 5s")})
	late.Reboot()

	var fresh []netip.AddrPort
	for i, s := range old {
		fresh = append(fresh, c.AddServer(c.NewMachine(fmt.Sprint("cp-new-", i))).Backend())
		c.Decommission(s)
	}

	c.waitInUse(c.agent, fresh...)
	c.wantSpread(c.worker.Dial(c.Service(), 6), fresh...)

	lateAgent.Start()
	lateAgent.WaitReady()
	late.SetHosts(map[string][]netip.Addr{"cp.example.com": {fresh[0].Addr()}})
	c.waitInUse(lateAgent, fresh...)
	c.wantSpread(late.Dial(c.Service(), 6), fresh...)

	t.Log("the old ones are forgotten, but for the one that is a seed")
	c.Eventually(2*soon, func() error { return equal("known backends", len(c.agent.Status().Backends), len(fresh)+1) })
}

func TestBalancerSeed(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2})
	machine := c.NewMachine("balancer")
	balancer := machine.StartNginx(machine.AddrPort(family, 8443), c.Backends()).Address

	c.startAgent(lab.AgentOptions{Kubeconfig: c.Kubeconfig(balancer)})

	c.agent.WaitState(model.Standby, balancer)
	c.wantSpread(c.worker.Dial(c.Service(), 6), c.Backends()...)

	t.Log("it is still the way in when no other is")
	for _, s := range c.Servers {
		c.worker.Partition(s.Machine)
	}
	c.waitInUse(c.agent, balancer)
	c.StartClient(c.worker, c.load()).WaitWorking()
}

func TestNoAnonymous(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2, APIServerFlags: []string{"--anonymous-auth=false"}})
	c.startAgent(lab.AgentOptions{Kubeconfig: c.KubeconfigWith(lab.KubeconfigOptions{ServiceAccount: "agent"})})
	other := c.startAgentOn(c.NewMachine("other"), lab.AgentOptions{}) // with a client certificate

	c.RotateTokens()
	c.RotateCA()
	c.RetireOldCAs()
	c.AddServer(c.NewMachine("cp-c"))

	for _, agent := range []*lab.Agent{c.agent, other} {
		c.waitInUse(agent, c.Backends()...)
		// Past the time for which an apiserver remembers an old token.
		c.Consistently(6*time.Second, func() error { return agent.InState(model.Active, c.Backends()...) })
	}
	for _, agent := range []*lab.Agent{c.agent, other} {
		c.waitNoWarnings(agent)
		for _, backend := range c.Backends()[:2] {
			c.must(equal("it was down", strings.Contains(agent.Log(), "backend="+backend.String()+" from=active"), false))
		}
	}
}

func TestBadCredentials(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2})
	kubeconfig := c.KubeconfigWith(lab.KubeconfigOptions{ServiceAccount: "agent"})
	c.startAgent(lab.AgentOptions{Kubeconfig: kubeconfig})
	c.waitSaved(c.Backends()...)

	c.worker.Reboot()
	c.must(os.WriteFile(kubeconfig+".token", []byte("expired"), 0o600))
	c.agent.Start()

	c.waitWarning(c.agent, "credentials-rejected", "401")
	c.waitInUse(c.agent, c.Backends()...)
	c.RotateTokens()
	c.waitNoWarnings(c.agent)
	c.must(equal("evictions", len(c.agent.Status().Evictions), 0))
}

func TestAnotherClustersServer(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 1})
	stranger := c.StartControlPlane(lab.ControlPlaneOptions{Servers: 1}).Servers[0].Backend()
	c.startAgent(lab.AgentOptions{Config: configOf(fmt.Sprintf("seeds: [%q]", stranger))})
	c.agent.WaitState(model.Down, stranger)

	c.Servers[0].APIServer.Kill()

	c.agent.WaitState(model.Down, c.Backends()...)
	c.must(sameSet(vipOf(c.agent, loopback).Backends, c.Backends()))
}

func TestDrainAnnotation(t *testing.T) {
	c := newCluster(t, lab.ControlPlaneOptions{Servers: 2})
	c.startAgent(lab.AgentOptions{})

	c.annotateNode(c.Servers[0].Name, model.DrainAnnotation, "true")
	c.agent.WaitState(model.Draining, c.Servers[0].Backend())
	c.wantSpread(c.worker.Dial(c.Service(), 4), c.Servers[1].Backend())

	c.annotateNode(c.Servers[0].Name, model.DrainAnnotation, "false")
	c.waitInUse(c.agent, c.Backends()...)
}

func TestBadState(t *testing.T) {
	c := newSharedCluster(t)
	c.worker.LimitDisk()
	path := func(name string) string { return filepath.Join(c.worker.StateDir, name) }
	c.startAgent(lab.AgentOptions{})
	c.waitSaved(c.Backends()...)
	seeded := c.agent.Options.Kubeconfig

	t.Log("cut short: the previous copy is the only way back")
	c.worker.Reboot()
	whole, err := os.ReadFile(path("state.json"))
	c.must(err)
	c.must(os.WriteFile(path("state.previous.json"), whole, 0o600))
	c.must(os.Truncate(path("state.json"), 40))
	c.startAgent(lab.AgentOptions{Kubeconfig: c.Kubeconfig(loopback)})
	c.waitWarning(c.agent, "state-unreadable", "started from the previous copy")
	c.waitSaved(c.Backends()...)

	t.Log("both empty, and the disk full: the seeds are")
	c.worker.Reboot()
	c.must(os.Truncate(path("state.json"), 0))
	c.must(os.Truncate(path("state.previous.json"), 0))
	c.worker.FillDisk()
	c.startAgent(lab.AgentOptions{Kubeconfig: seeded})
	c.waitWarning(c.agent, "state-unreadable", "it is empty")
	c.waitWarning(c.agent, "state-unwritable", "no space left")
	c.wantSpread(c.worker.Dial(c.Service(), 1), c.Backends()...)

	c.worker.FreeDisk()
	c.waitSaved(c.Backends()...)
}

// In a pod, the agent's own server is the Service address.
func TestNoKubeProxyAndNoSeeds(t *testing.T) {
	c := newSharedCluster(t)
	c.pointKubeletAt(c.Servers[0].Backend())

	c.startAgent(lab.AgentOptions{Kubeconfig: c.Kubeconfig(c.Service())})

	c.startClients(c.worker.NewPod("pod"))
}
