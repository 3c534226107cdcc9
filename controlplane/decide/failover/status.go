package failover

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/apivip/apivip/controlplane/model"
)

func (f *Failover) describe(t *turn) model.EtcdFailover {
	local := f.members.local
	status := model.EtcdFailover{State: model.EtcdHome, Since: f.since}
	if f.peer != nil {
		status.Through = f.peer.Name
		if f.members.leader == local.ID && local.condition == well {
			status.Successor = f.peer.ID
		}
	}
	switch {
	case f.away:
		status.State, status.Reason = model.EtcdAway, f.whyAway()
	case !f.since.IsZero() && (f.peer != nil || local.condition == well):
		status.State, status.Reason = model.EtcdReturning, cmp.Or(f.cutError, "each connection goes home when no write is open on it")
	case f.peer == nil:
		status.State, status.Reason = model.EtcdOff, f.whyOff(t)
	}
	return status
}

func (f *Failover) whyAway() string {
	switch local := f.members.local; {
	case f.members.removed():
		return "its own member was removed"
	case local.condition == well:
		return "its own member has only just recovered"
	case local.condition == gone:
		return "its own member is not running"
	}
	return "its own member does not answer reads that need the quorum"
}

func (f *Failover) whyOff(t *turn) string {
	switch {
	case !t.Settings.EtcdFailover:
		return "etcd.failover is false"
	case !t.enabled():
		return "the mode is observe"
	case f.obstacle != "":
		return f.obstacle
	case !f.connected:
		return "the apiserver has not connected to this machine's etcd member since it started"
	case f.members.cluster == 0:
		return "this machine's etcd member has not answered the agent: " + cmp.Or(f.members.local.detail, "it is being asked")
	}
	var reasons []string
	for _, m := range f.members.peers {
		switch {
		case !m.listed:
		case m.Host == "":
			reasons = append(reasons, m.Name+": it advertises no https address for other machines")
		default:
			reasons = append(reasons, fmt.Sprintf("%s: %.200s", m.Name, cmp.Or(m.detail, "it has not answered yet")))
		}
	}
	if len(reasons) == 0 {
		return "etcd has no other voting member"
	}
	return "no other etcd member can be used (" + strings.Join(reasons, "; ") + ")"
}
