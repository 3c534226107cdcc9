// Package scenario_test replays outages that operators have had, with real
// apiservers, etcd and client-go. Each test reads as its outage: set up, break,
// and assert what a client saw.
//
// Deadlines here are loose, for a small machine under the race detector. How
// fast things are is for the benchmarks to say.
package scenario_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

const soon = 30 * time.Second

var (
	// family is that of each control plane that asks for no other.
	family = lab.DefaultFamily()
	// loopback is the VIP that leads to it.
	loopback = [...]netip.AddrPort{lab.Loopback4, lab.Loopback6}[family]
)

// local is a port at loopback's address.
func local(port uint16) netip.AddrPort { return netip.AddrPortFrom(loopback.Addr(), port) }

// spare is an apiserver's port at an address that no machine has.
func spare(number int) netip.AddrPort {
	return netip.AddrPortFrom(lab.Spare(number), lab.APIServerPort)
}

// redirect has a pod send its dials for one address to another.
func redirect(pod *lab.Pod, from, to netip.AddrPort) {
	pod.Run("nft", fmt.Sprintf("add table %[1]s own; add chain %[1]s own out { type nat hook output priority -100; }; "+
		"add rule %[1]s own out %[1]s daddr %[2]s tcp dport %[3]d dnat to %[4]s", family.NFT(), from.Addr(), from.Port(), to))
}

// cluster is a control plane and one worker.
type cluster struct {
	*lab.Lab
	*lab.ControlPlane
	t      *testing.T
	worker *lab.Machine
	agent  *lab.Agent   // the worker's
	beside []*lab.Agent // those that write heartbeats
}

// newCluster makes the test a parallel one: most of a scenario is waiting.
func newCluster(t *testing.T, options lab.ControlPlaneOptions) *cluster {
	t.Helper()
	t.Parallel()
	return newClusterAlone(t, options)
}

func newClusterAlone(t *testing.T, options lab.ControlPlaneOptions) *cluster {
	t.Helper()
	c := &cluster{Lab: lab.New(t), t: t}
	c.ControlPlane = c.StartControlPlane(options)
	c.worker = c.NewMachine("worker")
	return c
}

// shared has the control planes of newSharedCluster.
var shared = lab.Pool{Options: lab.ControlPlaneOptions{Servers: 1}}

func TestMain(m *testing.M) {
	lab.SetLongestPause(100 * time.Millisecond)
	lab.Main(func(t lab.T) {
		t.Cleanup(func() { shared.Close(t) })
		if m.Run() != 0 {
			t.Errorf("some scenarios failed")
		}
	})
}

// newSharedCluster is newCluster with one apiserver that other tests use before and
// after this one. It is for a test that breaks no server and makes no object in the cluster.
func newSharedCluster(t *testing.T) *cluster {
	t.Helper()
	t.Parallel()
	c := &cluster{t: t}
	c.Lab, c.ControlPlane = shared.Borrow(t)
	c.worker = c.NewMachine("worker")
	return c
}

// startAgent starts the worker's, by default with nothing but a kubeconfig for
// the first server, and waits until it uses them all.
func (c *cluster) startAgent(options lab.AgentOptions) {
	c.t.Helper()
	c.agent = c.startAgentOn(c.worker, options)
}

func (c *cluster) startAgentOn(m *lab.Machine, options lab.AgentOptions) *lab.Agent {
	c.t.Helper()
	if options.Kubeconfig == "" {
		options.Kubeconfig = c.Kubeconfig(c.Servers[0].Backend())
	}
	agent := m.StartAgent(options)
	agent.WaitReady()
	c.waitInUse(agent, c.Backends()...)
	return agent
}

// waitInUse waits until the Service address leads to these backends and no others.
func (c *cluster) waitInUse(agent *lab.Agent, backends ...netip.AddrPort) {
	c.t.Helper()
	agent.WaitState(model.Active, backends...)
	c.Eventually(soon, func() error { return sameSet(vipOf(agent, c.Service()).Backends, backends) })
}

// waitInUseByPods waits until they get every server. They follow the EndpointSlice,
// which may lack some for the first 10 s.
func (c *cluster) waitInUseByPods() {
	c.t.Helper()
	c.WaitListed(c.Servers...)
	c.Eventually(soon, func() error { return sameSet(vipOf(c.agent, c.Service()).PodBackends, c.Backends()) })
}

func vipOf(agent *lab.Agent, address netip.AddrPort) status.VIP {
	for _, vip := range agent.Status().VIPs {
		if vip.Address == address {
			return vip
		}
	}
	return status.VIP{}
}

// configOf makes a config file of some lines.
func configOf(lines ...string) string {
	return "apiVersion: apivip.io/v1alpha1\nkind: Config\n" + strings.Join(lines, "\n") + "\n"
}

// load is a client of the Service address, with GETs and informers.
func (c *cluster) load() lab.ClientOptions {
	return lab.ClientOptions{Kubeconfig: c.Kubeconfig(c.Service()), Informers: 2}
}

// startClients puts one client on each server.
func (c *cluster) startClients(on lab.Place) lab.Clients {
	c.t.Helper()
	return c.StartClients(on, c.load(), 1, c.Servers...)
}

// wantSpread fails unless every dial connected, and as many to each backend.
func (c *cluster) wantSpread(dials lab.Dials, backends ...netip.AddrPort) {
	c.t.Helper()
	want := map[netip.AddrPort]int{}
	for _, backend := range backends {
		want[backend] = len(dials) / len(backends)
	}
	if diff := cmp.Diff(want, dials.ByPeer()); diff != "" || len(dials.Failed()) > 0 {
		c.t.Fatalf("dials by backend (-want +got):\n%s\nfailed: %+v", diff, dials.Failed())
	}
}

// wantUnharmed fails if a request failed or an informer listed again.
func (c *cluster) wantUnharmed(clients lab.Clients) lab.ClientStats {
	c.t.Helper()
	clients.WaitWorking()
	stats := clients.Stats()
	if stats.FailedGets+stats.FailedWrites+stats.Relists > 0 {
		c.t.Fatalf("the clients were harmed: %s", stats)
	}
	return stats
}

// wantOnlyCutAnswers is wantUnharmed for a test that silences a server, which may
// be halfway through an answer. client-go retries no GET whose headers it has seen.
// Any other failure, such as a GET that timed out before the eviction, fails the test.
func (c *cluster) wantOnlyCutAnswers(clients lab.Clients) {
	c.t.Helper()
	clients.WaitWorking()
	stats := clients.Stats()
	if stats.FailedGets > stats.CutAnswers || stats.FailedWrites+stats.Relists > 0 {
		c.t.Fatalf("the clients were harmed, and only %d answers were cut: %s", stats.CutAnswers, stats)
	}
}

// wantOnlyEtcdErrors is wantUnharmed for a test that breaks etcd under a request.
// The apiserver may answer that GET with etcd's error, which client-go does not
// retry. Each client has one in flight at most.
func (c *cluster) wantOnlyEtcdErrors(clients lab.Clients) lab.ClientStats {
	c.t.Helper()
	clients.WaitWorking()
	stats := clients.Stats()
	if stats.FailedGets > min(stats.EtcdErrors(), len(clients)) || stats.FailedWrites+stats.Relists > 0 {
		c.t.Fatalf("the clients were harmed: %s", stats)
	}
	return stats
}

func (c *cluster) waitWarning(agent *lab.Agent, code, text string) {
	c.t.Helper()
	c.Eventually(soon, func() error {
		warnings := agent.Status().Warnings
		if !slices.ContainsFunc(warnings, func(w model.Warning) bool { return w.Code == code && strings.Contains(w.Message, text) }) {
			return fmt.Errorf("no warning %s with %q among %+v", code, text, warnings)
		}
		return nil
	})
}

func (c *cluster) waitUnready(agent *lab.Agent, text string) {
	c.t.Helper()
	c.Eventually(soon, func() error {
		if err := agent.Ready(); err == nil || !strings.Contains(err.Error(), text) {
			return fmt.Errorf("/readyz gives %v, want %q", err, text) //nolint:errorlint // it may be nil
		}
		return nil
	})
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func equal[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s: got %v, want %v", what, got, want)
	}
	return nil
}

func sameSet(got, want []netip.AddrPort) error {
	sorted := func(list []netip.AddrPort) string {
		return fmt.Sprint(slices.SortedFunc(slices.Values(list), netip.AddrPort.Compare))
	}
	return equal("backends", sorted(got), sorted(want))
}

// apivip runs a command on the worker, which must succeed.
func (c *cluster) apivip(args ...string) string {
	c.t.Helper()
	out, err := c.worker.Apivip(args...)
	c.must(err)
	return out
}
