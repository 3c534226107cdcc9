// Package outage breaks and mends a real cluster, with faults that are drawn at random. The soak
// and the twin both play their rounds with it, and each adds faults and checks of its own.
package outage

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/apivip/apivip/test/lab"
)

// WaitLimit is for etcd and the apiservers, whose speed is not being tested.
const WaitLimit = 5 * time.Minute

// Cluster is three servers, each with an agent beside it, and some workers.
type Cluster struct {
	*lab.Lab
	T       lab.T
	CP      *lab.ControlPlane
	Workers []*Worker
	Random  *rand.Rand // for the goroutine of the rounds alone
	Ledger  Ledger
	// Releases are the two builds between which an agent is upgraded and rolled back. The checkout's is "".
	Releases [2]string
	// Admit starts the agent of a machine that replaces another, and tells whatever else must know of it.
	Admit  func(*lab.Server) *lab.Agent
	joined int // machines that have replaced another

	mu    sync.Mutex // guards Seats against other goroutines than that of the rounds
	Seats [3]Seat
}

// A Seat in the control plane outlasts the servers that hold it.
type Seat struct {
	*lab.Server
	Agent *lab.Agent
}

// Worker is a node with apivip.
type Worker struct {
	*lab.Machine
	Agent *lab.Agent
	Pod   *lab.Pod
	// Config is the last good one that it was given.
	Config string
	// Twin, if set, is a node without apivip, which suffers each fault of this node's network too.
	Twin *lab.Machine
	// Fronts are the machines through which the two nodes reach the servers, such as a balancer's.
	Fronts []*lab.Machine
}

// NewWorker prepares a machine whose kubelet has that kubeconfig. It starts no agent.
func (c *Cluster) NewWorker(m *lab.Machine, kubeconfig, config string) *Worker {
	m.LimitDisk()
	m.NestPods()
	kubelet := filepath.Join(m.HostRoot, "etc/kubernetes/kubelet.conf")
	c.Must(errors.Join(os.MkdirAll(filepath.Dir(kubelet), 0o700), os.Link(kubeconfig, kubelet)))
	return &Worker{Machine: m, Pod: m.NewPod(m.Name + "-pod"), Config: config}
}

// Nodes returns the worker's machine, and its twin if it has one.
func (w *Worker) Nodes() []*lab.Machine {
	if w.Twin == nil {
		return []*lab.Machine{w.Machine}
	}
	return []*lab.Machine{w.Machine, w.Twin}
}

// Dialers returns every machine from which the clients of the worker and of its twin reach a server.
func (w *Worker) Dialers() []*lab.Machine { return append(w.Nodes(), w.Fronts...) }

// Restless returns the only worker whose agent is ever restarted.
func (c *Cluster) Restless() *Worker { return c.Workers[len(c.Workers)-1] }

// Servers returns the holders of the seats.
func (c *Cluster) Servers() (servers []*lab.Server) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.Seats {
		servers = append(servers, s.Server)
	}
	return servers
}

// Backends returns their addresses.
func (c *Cluster) Backends() (backends []netip.AddrPort) {
	for _, s := range c.Servers() {
		backends = append(backends, s.Backend())
	}
	return backends
}

// rejoin gives a server whose member was removed a new one, on the same machine.
func (c *Cluster) rejoin(s *Seat) {
	KillIfRunning(s.APIServer, s.Etcd)
	c.seat(s, Seat{c.CP.AddServer(s.Machine), s.Agent})
}

// replace gives the seat of a server whose member was removed to a new machine, at a new address.
func (c *Cluster) replace(s *Seat) {
	c.CP.Decommission(s.Server)
	c.Eventually(WaitLimit, func() error { // the lab has no garbage collector
		return c.CP.Admin().CoordinationV1().Leases(lab.Namespace).DeleteCollection(context.Background(),
			metav1.DeleteOptions{}, metav1.ListOptions{FieldSelector: "metadata.name=" + s.Name})
	})
	c.joined++
	server := c.CP.AddServer(c.NewMachine(fmt.Sprint("cp-", c.joined)))
	c.seat(s, Seat{server, c.Admit(server)})
}

func (c *Cluster) seat(s *Seat, holder Seat) {
	c.mu.Lock()
	defer c.mu.Unlock()
	*s = holder
}

// Revive waits until every server works. Like kubelet, it restarts an apiserver
// that gave up, as one does that boots while etcd is away.
func (c *Cluster) Revive() {
	for _, s := range c.Servers() {
		c.Must(Await(WaitLimit, func() error {
			if !s.APIServer.Running() {
				s.APIServer.Start()
			}
			return errors.Join(s.Ready(), QuorumRead(s))
		}))
	}
}

// ReadTimeout is that of QuorumRead.
const ReadTimeout = 2 * time.Second

// QuorumRead reads from the apiserver directly.
func QuorumRead(s *lab.Server) error {
	ctx, cancel := context.WithTimeout(context.Background(), ReadTimeout)
	defer cancel()
	_, err := s.Admin().CoreV1().Namespaces().Get(ctx, metav1.NamespaceDefault, metav1.GetOptions{})
	return err
}

// KillIfRunning kills those of the daemons that have not exited.
func KillIfRunning(daemons ...*lab.Daemon) {
	for _, daemon := range daemons {
		if daemon.Running() {
			daemon.Kill()
		}
	}
}

// Must ends the run on an error.
func (c *Cluster) Must(err error) {
	if err != nil {
		c.T.Fatalf("%v", err)
	}
}
