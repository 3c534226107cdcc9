package main

import (
	"math/rand/v2"

	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/programs"
	"github.com/apivip/apivip/test/outage"
)

// The agent of the steady worker is never restarted, so that a leak shows.
func (s *soak) steady() *outage.Worker { return s.Workers[0] }

// startCluster starts one with two workers, all on two networks.
func startCluster(t lab.T, l *lab.Lab, seed uint64) *outage.Cluster {
	c := &outage.Cluster{Lab: l, T: t, Random: rand.New(rand.NewPCG(seed, 0))}
	c.Admit = func(s *lab.Server) *lab.Agent { return s.StartAgent(s.HeartbeatOptions()) }
	var err error
	c.Releases[1], err = programs.NextRelease()
	c.Must(err)
	_, err = programs.Build("test/lab/cmd/dialer") // now, and not while a bound runs
	c.Must(err)
	c.CP = l.StartControlPlane(lab.ControlPlaneOptions{Network: lab.TwoNetworks})
	for i, agent := range c.CP.StartHeartbeats() {
		c.Seats[i] = outage.Seat{Server: c.CP.Servers[i], Agent: agent}
	}
	for _, name := range []string{"steady", "restless"} {
		// With kubelet on the loopback VIP, a config that drops it is a bad one even while no client is connected.
		w := c.NewWorker(c.NewMachine(name), c.CP.Kubeconfig(lab.Loopback4), outage.BaseConfig)
		w.Agent = w.StartAgent(lab.AgentOptions{Kubeconfig: c.CP.Kubeconfig(c.Seats[0].Backend()), Config: w.Config})
		c.Workers = append(c.Workers, w)
	}
	for _, w := range c.Workers {
		w.Agent.WaitHeartbeats(c.CP.Backends()...)
		c.Eventually(restWithin, func() error { return hasStored(w, c.CP.Backends()) })
	}
	return c
}
