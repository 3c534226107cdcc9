// Package rig makes clusters of the lab's control plane and of guests, which run what
// must not run on this machine: kubelet, a container runtime and a CNI.
package rig

import (
	"net/netip"
	"testing"

	"github.com/apivip/apivip/test/lab"
)

// The names that the manual uses.
const (
	endpointName = "api.example.com"
	registryName = "registry.example.com"
)

// Cluster is a control plane, and a laptop to run it from. The lab's servers have no
// kubelet, so no DaemonSet selects their Nodes, and the lab runs their agents.
type Cluster struct {
	*lab.ControlPlane
	Lab *lab.Lab
	// Last runs the controllers, and is never broken.
	Last *lab.Server
	// Shell is on the laptop. Its kubeconfig is for the last server.
	Shell *lab.Shell
	// Balancer serves lab.Floating, once it is started.
	Balancer *lab.ManagedHAProxy

	t          *testing.T
	laptop     *lab.Machine
	hosts      map[string][]netip.Addr
	registryCA string
	agents     []*lab.Agent
	kubeadm    // if Init has run
}

// New starts a control plane whose certificates have the names of the balancer.
func New(t *testing.T, options lab.ControlPlaneOptions) *Cluster {
	t.Helper()
	t.Log("starting the control plane")
	c := &Cluster{t: t, Lab: lab.New(t)}
	options.SANs = []string{endpointName, lab.Floating.Addr().String()}
	c.ControlPlane = c.Lab.StartControlPlane(options)
	c.Last = c.Servers[len(c.Servers)-1]
	c.Last.StartControllers()
	c.laptop = c.Lab.NewMachine("laptop")
	c.Shell = c.laptop.NewShell("KUBECONFIG=" + c.Kubeconfig(c.Last.Backend()))
	return c
}

// StartBalancer leaves out the servers that have been killed.
func (c *Cluster) StartBalancer() {
	c.t.Helper()
	for _, s := range c.Servers {
		if !s.APIServer.Running() {
			c.Decommission(s)
		}
	}
	front := c.Lab.NewMachine("balancer")
	c.Lab.Float(front)
	c.Balancer = front.StartManagedHAProxy(lab.Floating, c.Backends(), lab.HAProxyStock)
}

// StartAgents starts those beside the lab's servers, in place of any that run.
func (c *Cluster) StartAgents() {
	c.t.Helper()
	for _, agent := range c.agents {
		agent.Stop()
	}
	c.agents = c.StartHeartbeats()
}

// Apply creates or updates the objects of a manifest.
func (c *Cluster) Apply(manifest string) {
	c.t.Helper()
	c.Shell.Type(`kubectl apply --server-side -f "$1"`, c.Lab.WriteFile("manifest.yaml", []byte(manifest)))
}

func (c *Cluster) must(result string, err error) string {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
	return result
}
