package main

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/outage"
)

const (
	defaultConfig = "apiVersion: apivip.io/v1alpha1\nkind: Config\n"

	// With leastconn, all new clients may go to one server, and miss a broken one by luck. The log gets times for the timeline.
	balancerTuning = lab.HAProxyTuned + `
		balance roundrobin
		no log
		log stderr format iso local0 notice`

	steerWithin = 30 * time.Second
)

// A stage is the machines of one round. They are new, so none has a verdict, a back-off or a
// spent rate limit from the last.
type stage struct {
	*rig
	worker  *outage.Worker
	nodes   [sides]node
	front   *lab.Machine
	haproxy *lab.ManagedHAProxy

	leader      *outage.Seat
	failover    bool
	installLate bool // a fault starts the worker's agent
}

// A node is where one side's clients run.
type node struct {
	*lab.Machine
	// Old clients run in pod, and new ones in jobs.
	pod, jobs *lab.Pod
}

// newStage makes the machines, and starts nothing on them.
func (r *rig) newStage() *stage {
	s := &stage{rig: r, front: r.NewMachineAt("balancer", balancerAddress.Addr())}
	s.worker = r.NewWorker(r.NewMachineAt("worker", lab.Spare(workerNumber)), r.kubeconfigs[byBalancer], defaultConfig)
	twin := r.NewMachineAt("twin", lab.Spare(twinNumber))
	s.worker.Twin, s.worker.Fronts = twin, []*lab.Machine{s.front}
	s.nodes = [sides]node{
		withApivip: {s.worker.Machine, s.worker.Pod, s.worker.NewPod("worker-jobs")},
		without:    {twin, twin.NewPod("twin-pod"), twin.NewPod("twin-jobs")},
	}
	r.Workers = []*outage.Worker{s.worker}
	r.Admit = func(server *lab.Server) *lab.Agent {
		if s.haproxy.Running() {
			s.haproxy.Add(server.Backend())
		}
		return r.startAgentBeside(server)
	}
	return s
}

// start brings up all but the clients.
func (s *stage) start() {
	if s.CP.Leader() != s.leader.Server {
		s.CP.MoveLeader(s.leader.Server)
	}
	s.CP.WaitListed(s.Servers()...) // kube-proxy knows of no others
	s.renewAgents(s.failover)
	s.startBalancer()
	for _, n := range s.nodes {
		n.StartKubeProxyThrough(s.CP, s.kubeconfigs[byBalancer])
	}
	if !s.installLate {
		s.install()
		s.Eventually(steerWithin, s.steered)
	}
}

func (s *stage) startBalancer() {
	s.haproxy = s.front.StartManagedHAProxy(balancerAddress, s.Backends(), balancerTuning)
}

func (s *stage) install() {
	s.worker.Agent = s.worker.StartAgent(lab.AgentOptions{Binary: s.Releases[0], Kubeconfig: s.workerKubeconfig, Config: s.worker.Config})
	s.worker.Agent.WaitHeartbeats(s.Backends()...)
}

// steered is an error unless apivip sends both routes to every server. Without that, a round
// would compare the balancer with itself.
func (s *stage) steered() error {
	for host, address := range map[*lab.Host]netip.AddrPort{&s.worker.Host: balancerAddress, &s.worker.Pod.Host: s.CP.Service()} {
		reached := host.Dial(address, len(s.Seats)).ByPeer()
		for _, backend := range s.Backends() {
			if reached[backend] == 0 {
				return fmt.Errorf("dials from %s to %s reach %v, and not %s", host, address, reached, backend)
			}
		}
	}
	return nil
}

func (s *stage) remove() {
	for _, m := range s.worker.Dialers() {
		removeMachine(m)
	}
}

func removeMachine(m *lab.Machine) {
	m.Reboot() // with the link still up, so that the apiservers see the connections end
	m.Destroy()
}

// deleteWritten deletes the objects that the writers made.
func (s *stage) deleteWritten() {
	s.Eventually(outage.WaitLimit, func() error {
		return s.CP.Admin().CoreV1().ConfigMaps(metav1.NamespacePublic).DeleteCollection(context.Background(),
			metav1.DeleteOptions{}, metav1.ListOptions{FieldSelector: "metadata.name!=cluster-info"})
	})
}
