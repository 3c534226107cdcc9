package doctor

import (
	"fmt"
	"net/netip"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/cluster/heartbeat"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
	"github.com/apivip/apivip/controlplane/ops/phrase"
)

// staleAfter allows for some skew between this node's clock and the writer's.
const staleAfter = 5 * model.HeartbeatPeriod

func checkHeartbeats(f *facts, r *checkResult) {
	var listed, missing []netip.AddrPort
	a := f.cluster.api
	switch err := a.errs[theHeartbeats]; {
	case a.via.IsValid() && err == nil && len(a.heartbeats) == 0 && !f.installed():
		r.say("none yet: they come with the agents on the control plane")
		return
	case a.via.IsValid() && err == nil && len(a.listed) > 0:
		listed, missing = a.listed, checkLeases(f, r)
	case a.via.IsValid() && f.agent != nil:
		for _, b := range f.agent.Backends {
			if slices.Contains(b.Sources, model.SourceEndpoints) {
				listed = append(listed, b.Address)
				if !f.agentHears(b) {
					missing = append(missing, b.Address)
				}
			}
		}
		defer r.say("as the agent reports them, so their age is not known")
	case apierrors.IsForbidden(err):
		r.skip("these credentials may not read them")
		return
	case err != nil:
		r.skip("%v", err)
		return
	}
	if len(listed) == 0 {
		r.skip("the API did not say which apiservers there are")
		return
	}

	r.say("from %d of %s", len(listed)-len(missing), phrase.Count(len(listed), "apiserver"))
	var names []string
	for _, address := range missing {
		names = append(names, f.describe(address))
	}
	if len(missing) > 0 {
		r.find(problem.HeartbeatMissing,
			"no agent publishes a heartbeat for "+some(names)+", so an etcd failure there takes ten seconds or more to notice")
	}
}

// agentHears reports whether a listed address has a heartbeat, which may name another address of the same server.
func (f *facts) agentHears(listed status.Backend) bool {
	return slices.ContainsFunc(f.agent.Backends, func(b status.Backend) bool {
		its := b.Address == listed.Address || b.Node != "" && (b.Node == listed.Node || listed.Node == "" && listed.State == model.Standby)
		return its && slices.Contains(b.Sources, model.SourceHeartbeat)
	})
}

func byRenewal(a, b heartbeat.Stored) int { return a.Renewed.Compare(b.Renewed) }

// checkLeases returns the listed apiservers that have no heartbeat.
func checkLeases(f *facts, r *checkResult) (missing []netip.AddrPort) {
	a := f.cluster.api
	for _, address := range a.listed {
		// A machine that was replaced may have left a Lease with the same address.
		its := slices.DeleteFunc(slices.Clone(a.heartbeats), func(h heartbeat.Stored) bool { return h.Address != address })
		if len(its) == 0 {
			missing = append(missing, address)
		} else if h := slices.MaxFunc(its, byRenewal); f.now.Sub(h.Renewed) > staleAfter {
			r.find(problem.HeartbeatStale.About(address),
				fmt.Sprintf("the heartbeat of %s (%s) was last renewed %s ago, by this node's clock", address, h.Node, duration.HumanDuration(f.now.Sub(h.Renewed))))
		}
	}
	// Behind NAT or a balancer, a server's heartbeat does not have the address that it advertises.
	unlisted := slices.DeleteFunc(slices.Clone(a.heartbeats), func(h heartbeat.Stored) bool {
		return slices.Contains(a.listed, h.Address) || h.Health != model.Ready || f.now.Sub(h.Renewed) > staleAfter
	})
	if len(unlisted) >= len(missing) {
		return nil
	}
	return missing
}
