package lab

import (
	"fmt"
	"strings"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// StartHeartbeatsWithoutFailover is StartHeartbeats for agents that leave each apiserver on its own etcd member.
func (cp *ControlPlane) StartHeartbeatsWithoutFailover() (agents []*Agent) {
	cp.lab.t.Helper()
	for _, s := range cp.Servers {
		options := s.HeartbeatOptions()
		options.Config = strings.Replace(options.Config, "etcd: {", "etcd: {failover: false, ", 1)
		agents = append(agents, s.StartAgent(options))
	}
	cp.WaitReporting(agents...)
	return agents
}

// EtcdState returns how the agent's etcd failover stands.
func (a *Agent) EtcdState() model.EtcdFailover {
	a.machine.lab.t.Helper()
	if failover := a.Status().Etcd; failover != nil {
		return *failover
	}
	return model.EtcdFailover{State: model.EtcdOff, Reason: "not in the status"}
}

// WaitEtcdState waits until the agent's etcd failover is in that state, and returns when it saw that.
func (a *Agent) WaitEtcdState(state model.EtcdState) time.Time {
	a.machine.lab.t.Helper()
	a.WaitUntil(fmt.Sprintf("in the etcd state %q", state), func() error {
		if got := a.EtcdState(); got.State != state {
			return fmt.Errorf("it is %q (%s)", got.State, got.Reason)
		}
		return nil
	})
	return a.machine.lab.Notef("%s: has etcd %s", a, state)
}
