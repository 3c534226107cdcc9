package decide

import (
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// kind is what sets one pool's rules of health and routing apart from another's.
// Where its backends come from is decided outside the pool, by cluster or by extra.
type kind struct {
	// advertised says that each server announces one address of its own, as an apiserver does.
	advertised bool
	// pods says that the backends are a Service's endpoints. The address of a pod that has gone is soon another pod's.
	pods bool
	// dialsOnly says that a backend is checked by a dial. That costs no request, but it shows
	// neither a quorum nor a certificate, so the apiservers' pool has to vouch for those.
	dialsOnly bool
	// passes tells users what a healthy backend does.
	passes string
	// silenceLasts is how long a silence must last where no held connection can tell a
	// swamped server from a silent one.
	silenceLasts time.Duration
}

func kindOf(id model.Pool) kind {
	k := kind{advertised: !id.Extra(), pods: id.Service != "", passes: "passes /readyz"}
	if id.TCP {
		k.dialsOnly, k.passes, k.silenceLasts = true, "takes connections", routinePeriod
	}
	return k
}
