package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/programs"
)

// cluster is three servers, each with an agent beside it, and two workers, all on two networks.
type cluster struct {
	*lab.Lab
	t           lab.T
	cp          *lab.ControlPlane
	workers     [2]*worker
	nextRelease string
	joined      int // machines that have replaced another

	mu    sync.Mutex // guards seats against other goroutines than that of the rounds
	seats [3]seat
}

// A seat in the control plane outlasts the servers that hold it.
type seat struct {
	*lab.Server
	agent *lab.Agent
}

type worker struct {
	*lab.Machine
	agent *lab.Agent
	pod   *lab.Pod
	// config is the last good one that it was given.
	config string
}

// The agent of the steady worker is never restarted, so that a leak shows.
func (c *cluster) steady() *worker   { return c.workers[0] }
func (c *cluster) restless() *worker { return c.workers[1] }

func startCluster(t lab.T, l *lab.Lab) *cluster {
	c := &cluster{Lab: l, t: t}
	var err error
	c.nextRelease, err = programs.NextRelease()
	c.must(err)
	_, err = programs.Build("test/lab/cmd/dialer") // now, and not while a bound runs
	c.must(err)
	c.cp = l.StartControlPlane(lab.ControlPlaneOptions{Network: lab.TwoNetworks})
	for i, agent := range c.cp.StartHeartbeats() {
		c.seats[i] = seat{c.cp.Servers[i], agent}
	}
	c.workers = [2]*worker{c.startWorker("steady"), c.startWorker("restless")}
	for _, w := range c.workers {
		w.agent.WaitHeartbeats(c.cp.Backends()...)
		c.Eventually(restWithin, func() error { return w.hasStored(c.cp.Backends()) })
	}
	return c
}

func (c *cluster) startWorker(name string) *worker {
	w := &worker{Machine: c.NewMachine(name), config: baseConfig}
	w.LimitDisk()
	w.NestPods()
	// With this, a config that drops the loopback VIP is a bad one even while no client is connected.
	kubelet := filepath.Join(w.HostRoot, "etc/kubernetes/kubelet.conf")
	c.must(errors.Join(os.MkdirAll(filepath.Dir(kubelet), 0o700), os.Link(c.cp.Kubeconfig(lab.Loopback4), kubelet)))
	w.agent = w.StartAgent(lab.AgentOptions{Kubeconfig: c.cp.Kubeconfig(c.seats[0].Backend()), Config: w.config})
	w.pod = w.NewPod(name + "-pod")
	return w
}

func (c *cluster) servers() (servers []*lab.Server) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.seats {
		servers = append(servers, s.Server)
	}
	return servers
}

func (c *cluster) backends() (backends []netip.AddrPort) {
	for _, s := range c.servers() {
		backends = append(backends, s.Backend())
	}
	return backends
}

// peersOf returns the machines of the other servers.
func (c *cluster) peersOf(s *lab.Server) (peers []*lab.Machine) {
	for _, other := range slices.DeleteFunc(c.servers(), func(other *lab.Server) bool { return other == s }) {
		peers = append(peers, other.Machine)
	}
	return peers
}

// rejoin gives a server whose member was removed a new one, on the same machine.
func (c *cluster) rejoin(s *seat) {
	for _, daemon := range []*lab.Daemon{s.APIServer, s.Etcd} {
		killIfRunning(daemon)
	}
	c.seat(s, seat{c.cp.AddServer(s.Machine), s.agent})
}

// replace gives the seat of a server whose member was removed to a new machine, at a new address.
func (c *cluster) replace(s *seat) {
	c.cp.Decommission(s.Server)
	c.Eventually(waitLimit, func() error { // the lab has no garbage collector
		return c.cp.Admin().CoordinationV1().Leases(lab.Namespace).DeleteCollection(context.Background(),
			metav1.DeleteOptions{}, metav1.ListOptions{FieldSelector: "metadata.name=" + s.Name})
	})
	c.joined++
	server := c.cp.AddServer(c.NewMachine(fmt.Sprint("cp-", c.joined)))
	c.seat(s, seat{server, server.StartAgent(server.HeartbeatOptions())})
}

func (c *cluster) seat(s *seat, holder seat) {
	c.mu.Lock()
	defer c.mu.Unlock()
	*s = holder
}

// revive waits until every server works. Like kubelet, it restarts an apiserver
// that gave up, as one does that boots while etcd is away.
func (c *cluster) revive() {
	for _, s := range c.servers() {
		c.must(await(waitLimit, func() error {
			if !s.APIServer.Running() {
				s.APIServer.Start()
			}
			return errors.Join(s.Ready(), quorumRead(s))
		}))
	}
}

func killIfRunning(daemon *lab.Daemon) {
	if daemon.Running() {
		daemon.Kill()
	}
}

func (c *cluster) must(err error) {
	if err != nil {
		c.t.Fatalf("%v", err)
	}
}
