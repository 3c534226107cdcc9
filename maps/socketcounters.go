package maps

import (
	"cmp"

	"github.com/apivip/apivip/bpf"
)

// Outcome names what the connect hook did with a TCP dial.
type Outcome string

// The outcomes. Each dial has exactly one.
const (
	Steered    Outcome = "steered"      // sent to a backend
	NotVIP     Outcome = "not_vip"      // for some other address
	Bypassed   Outcome = "bypassed"     // the agent's own
	NoBackend  Outcome = "no_backend"   // for a VIP that has none
	OutOfScope Outcome = "out_of_scope" // a pod's, for a VIP of the node alone
	Orphaned   Outcome = "orphaned"     // no agent is running, and the address was last seen to work
	NoMemory   Outcome = "no_memory"    // the kernel had no memory for the round-robin state or a tag

	OwnNetfilter   Outcome = "own_netfilter"   // from a pod with a mesh, a firewall or NAT of its own
	Nested         Outcome = "nested"          // from a container or a network namespace within a pod
	SteeringFailed Outcome = "steering_failed" // from a pod that cannot reach the backends
	Listener       Outcome = "listener"        // for a loopback VIP at which a program listens
)

var outcomes = map[bpf.ApivipOutcome]Outcome{
	bpf.ApivipOutcomeSTEERED:         Steered,
	bpf.ApivipOutcomeNOT_VIP:         NotVIP,
	bpf.ApivipOutcomeBYPASSED:        Bypassed,
	bpf.ApivipOutcomeNO_BACKEND:      NoBackend,
	bpf.ApivipOutcomeOUT_OF_SCOPE:    OutOfScope,
	bpf.ApivipOutcomeORPHANED:        Orphaned,
	bpf.ApivipOutcomeNO_MEMORY:       NoMemory,
	bpf.ApivipOutcomeOWN_NETFILTER:   OwnNetfilter,
	bpf.ApivipOutcomeNESTED:          Nested,
	bpf.ApivipOutcomeSTEERING_FAILED: SteeringFailed,
	bpf.ApivipOutcomeLISTENER:        Listener,
}

// Ending names how a steered dial ended.
type Ending string

// The endings.
const (
	Established Ending = "established"
	Refused     Ending = "refused"
	Unanswered  Ending = "unanswered"
	Abandoned   Ending = "abandoned" // closed by its process before an answer was due
)

// These keys are enum counter in bpf/maps.h.
var endings = map[uint32]Ending{16: Established, 17: Refused, 18: Unanswered, 19: Abandoned}

const eventsLost = 20

// SocketCounters are the socket hooks' totals since the maps were made.
type SocketCounters struct {
	Outcomes   map[Outcome]uint64
	Endings    map[Ending]uint64
	EventsLost uint64
}

// SocketCounters adds up the counters of all CPUs.
func (m *Maps) SocketCounters() (SocketCounters, error) {
	var err error
	total := func(key uint32) (sum uint64) {
		var perCPU []uint64
		err = cmp.Or(err, m.raw.ApivipCounters.Lookup(key, &perCPU))
		for _, n := range perCPU {
			sum += n
		}
		return sum
	}
	counters := SocketCounters{Outcomes: map[Outcome]uint64{}, Endings: map[Ending]uint64{}, EventsLost: total(eventsLost)}
	for key, outcome := range outcomes {
		counters.Outcomes[outcome] = total(uint32(key))
	}
	for key, ending := range endings {
		counters.Endings[ending] = total(key)
	}
	return counters, wrap("read the counters", err)
}
