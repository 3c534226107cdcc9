package chores

import (
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

const (
	// The binary on the host is what brings the node back after a reboot, so a new
	// release has to work for this long before it replaces that binary.
	provenAfter  = 30 * time.Second
	installRetry = time.Minute
	installEvery = 10 * time.Minute
)

// installing puts this binary on the host. From then on it keeps the boot unit
// installed for just as long as kubelet needs a VIP to boot.
type installing struct {
	replaces     bool           // the host has a binary already
	workingSince model.Instant  // zero unless dials are steered to an active backend
	installed    bool           // this binary is on the host
	need         model.BootNeed // at the latest Install
	due          model.Instant
}

func (i *installing) take(a *agenda, event model.Event) {
	if e, ok := event.(model.Installed); ok {
		end[model.Install](a)
		i.installed, i.due = e.Binary, a.now.Add(installEvery)
		if e.Failed {
			i.due = a.now.Add(installRetry)
		}
	}
}

func (i *installing) plan(a *agenda, plan *model.Plan) {
	if plan.Mode == model.Observe || plan.NotReady != "" || !hasActive(plan) {
		i.workingSince = 0
	} else if i.workingSince == 0 {
		i.workingSince = a.now
	}
	due := a.kubelet.Need != i.need || a.roughlyReached(i.due)
	if due && !running[model.Install](a) && (i.installed || i.proven(a)) {
		i.need = a.kubelet.Need
		start(a, model.Install{Binary: !i.installed})
	}
}

// proven reports whether this binary may go on the host. Any binary that works is better than none.
func (i *installing) proven(a *agenda) bool {
	return i.workingSince != 0 && (!i.replaces || a.reached(i.workingSince.Add(provenAfter)))
}
