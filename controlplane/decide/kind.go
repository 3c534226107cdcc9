package decide

import (
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// kind is all that sets one pool's rules apart from another's.
type kind struct {
	members members

	// dialsOnly says that a backend is checked by a dial. That costs no request, and shows
	// neither a quorum nor a certificate, so the apiservers' pool has to vouch for those.
	dialsOnly bool
	// passes says what a healthy backend does.
	passes string
	// silenceLasts is the least that counts, where no held connection tells a swamped
	// server from a silent one.
	silenceLasts time.Duration
}

// members says where a pool's backends come from.
type members int

const (
	theAPIServers    members = iota // every source
	theirMachines                   // another port beside each apiserver
	serviceEndpoints                // a Service's EndpointSlices
)

// follows reports whether the pool learns of the cluster from the apiservers' pool.
func (k kind) follows() bool { return k.members != theAPIServers }

func kindOf(id model.Pool) kind {
	k := kind{members: theAPIServers, passes: "passes /readyz"}
	if id.TCP {
		k = kind{dialsOnly: true, passes: "takes connections", silenceLasts: routinePeriod}
	}
	switch {
	case id.Service != "":
		k.members = serviceEndpoints
	case id.Extra():
		k.members = theirMachines
	}
	return k
}
