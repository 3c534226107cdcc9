package main

import (
	"net/netip"
	"time"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/programs"
	"github.com/apivip/apivip/test/outage"
)

// The last bytes of the addresses of the machines that each round makes anew.
const (
	balancerNumber = 251 + iota
	workerNumber
	twinNumber
	strangerNumber
)

var balancerAddress = netip.AddrPortFrom(lab.Spare(balancerNumber), lab.APIServerPort)

// rig is what the rounds of a run share: the control plane, and the kubeconfigs.
type rig struct {
	*outage.Cluster
	options options

	kubeconfigs      map[route]string // of the clients
	workerKubeconfig string           // of the worker's agent
	seatKubeconfigs  map[netip.AddrPort]string
}

func startRig(t lab.T, o options) *rig {
	lab.SetLongestPause(100 * time.Millisecond)
	l := lab.New(t)
	r := &rig{Cluster: &outage.Cluster{Lab: l, T: t}, options: o, seatKubeconfigs: map[netip.AddrPort]string{}}
	if o.logs != "" {
		t.Cleanup(func() { r.Must(l.SaveLogs(o.logs)) })
	}
	for _, program := range []string{"cmd/apivip", "test/lab/cmd/apiclient", "test/lab/cmd/dialer"} {
		r.program(programs.Build(program)) // now, and not while clients are compared
	}
	source := r.program(programs.Checkout())
	if o.released {
		binary := r.program(programs.Released())
		r.Releases, source = [2]string{binary, binary}, r.program(programs.ReleasedSource())
	}

	r.CP = l.StartControlPlane(lab.ControlPlaneOptions{SANs: []string{balancerAddress.Addr().String()}})
	for i, s := range r.CP.Servers {
		r.Seats[i].Server = s
	}
	r.CP.GrantRolesOf(source)
	r.CP.PublishEndpoint(balancerAddress.String())
	r.workerKubeconfig = r.CP.AgentKubeconfig(lab.WorkerAccount, r.CP.Service())
	r.kubeconfigs = map[route]string{
		byBalancer: r.CP.KubeconfigWith(lab.KubeconfigOptions{Server: balancerAddress.String(), Embed: true}),
		byService:  r.CP.Kubeconfig(r.CP.Service()),
	}
	return r
}

func (r *rig) program(path string, err error) string {
	r.Must(err)
	return path
}

func (r *rig) startAgentBeside(s *lab.Server) *lab.Agent {
	if r.seatKubeconfigs[s.Backend()] == "" {
		r.seatKubeconfigs[s.Backend()] = r.CP.AgentKubeconfig(lab.ControlPlaneAccount, s.Backend())
	}
	options := s.HeartbeatOptions()
	options.Binary, options.Kubeconfig = r.Releases[0], r.seatKubeconfigs[s.Backend()]
	return s.StartAgent(options)
}

// renewAgents replaces those beside the servers, so that none has a verdict or a back-off from the last round.
func (r *rig) renewAgents(failover bool) {
	r.CP.SetEtcdFailover(failover || r.options.released) // that release has no etcd failover, and does not know the key
	agents := map[*lab.Server]*lab.Agent{}
	for i := range r.Seats {
		seat := &r.Seats[i]
		if seat.Agent != nil {
			outage.KillIfRunning(&seat.Agent.Daemon)
		}
		seat.Agent = r.startAgentBeside(seat.Server)
		agents[seat.Server] = seat.Agent
	}
	var inOrder []*lab.Agent
	for _, s := range r.CP.Servers {
		inOrder = append(inOrder, agents[s])
	}
	r.CP.WaitReporting(inOrder...)
	if failover && !r.options.released {
		for _, agent := range inOrder {
			agent.WaitEtcdState(model.EtcdHome)
		}
	}
}
