package lab

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/apivip/apivip/controlplane/model"
)

const heartbeatConfig = `apiVersion: apivip.io/v1alpha1
kind: Config
etcd: {caFile: %[1]s/ca.crt, certFile: %[1]s/healthcheck-client.crt, keyFile: %[1]s/healthcheck-client.key%[2]s}
`

// HeartbeatOptions describes the agent that belongs beside this apiserver.
// Without its Config it has only etcd's health port to go by.
func (s *Server) HeartbeatOptions() AgentOptions {
	s.lab.t.Helper()
	failover := "" // release 0.2.0 does not know the key
	if s.cp.options.NoEtcdFailover {
		failover = ", failover: false"
	}
	return AgentOptions{
		Kubeconfig: s.cp.Kubeconfig(s.Backend()),
		Config:     fmt.Sprintf(heartbeatConfig, s.cp.EtcdPKI, failover),
		Flags:      []string{"--heartbeat"},
	}
}

// SetEtcdFailover overrides ControlPlaneOptions.NoEtcdFailover for the agents that start from now on.
func (cp *ControlPlane) SetEtcdFailover(on bool) { cp.options.NoEtcdFailover = !on }

// StartHeartbeats starts an agent beside each apiserver, and waits until each
// has said that it is ready. They are in the order of Servers.
func (cp *ControlPlane) StartHeartbeats() (agents []*Agent) {
	cp.lab.t.Helper()
	for _, s := range cp.Servers {
		agents = append(agents, s.StartAgent(s.HeartbeatOptions()))
	}
	cp.WaitReporting(agents...)
	return agents
}

// WaitReporting waits until the agents beside the servers, in their order, have each said that it is ready.
func (cp *ControlPlane) WaitReporting(agents ...*Agent) {
	cp.lab.t.Helper()
	for i, s := range cp.Servers {
		agents[i].WaitUntil("reporting on its apiserver", func() error {
			// The Lease may be an earlier agent's.
			if !strings.Contains(agents[i].Log(), "state="+string(model.Ready)) {
				return errors.New("it has not spoken")
			}
			// Until its etcd member has answered once, it would not notice that go.
			if !strings.Contains(agents[i].Metrics(), `check="etcd-health",result="passed"`) && s.member {
				return errors.New("it has not heard from etcd")
			}
			lease, err := s.Admin().CoordinationV1().Leases(Namespace).Get(context.Background(), s.Name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			if said := model.Health(lease.Annotations["apivip.io/state"]); said != model.Ready {
				return fmt.Errorf("its Lease says %q", said)
			}
			return nil
		})
	}
}

// WaitHeartbeats waits until the agent is ready, has a heartbeat of each of the
// backends and holds them all active.
func (a *Agent) WaitHeartbeats(backends ...netip.AddrPort) {
	a.machine.lab.t.Helper()
	a.WaitReady()
	a.WaitUntil("hearing heartbeats", func() error {
		for _, backend := range backends {
			if !slices.Contains(a.Backend(backend).Sources, model.SourceHeartbeat) {
				return fmt.Errorf("it has none of %s", backend)
			}
		}
		return a.InState(model.Active, backends...)
	})
}
