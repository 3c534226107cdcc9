package lab

import (
	"fmt"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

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
