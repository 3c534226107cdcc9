package maps

import (
	"fmt"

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
	Orphaned   Outcome = "orphaned"     // no agent keeps the list, and the address may work without it
	NoMemory   Outcome = "no_memory"    // the kernel had none for the round-robin state or a tag

	OwnNetfilter   Outcome = "own_netfilter"   // from a pod with a mesh, a firewall or NAT of its own
	Nested         Outcome = "nested"          // from a container or a network namespace within a pod
	SteeringFailed Outcome = "steering_failed" // from a pod that cannot reach the backends
	Listener       Outcome = "listener"        // for a loopback VIP at which a program listens
)

// Ending names how a steered dial ended.
type Ending string

// The endings.
const (
	Established Ending = "established"
	Refused     Ending = "refused"
	Unanswered  Ending = "unanswered"
	Abandoned   Ending = "abandoned" // closed by its process before an answer was due
)

// SocketCounters are the socket hooks' totals since the maps were made.
type SocketCounters struct {
	Outcomes   map[Outcome]uint64
	Endings    map[Ending]uint64
	EventsLost uint64
}

// SocketCounters adds up the counters of all CPUs.
func (m *Maps) SocketCounters() (SocketCounters, error) {
	var (
		perCPU []bpf.ApivipSocketCounters
		spared []bpf.ApivipSpared
	)
	err := m.raw.ApivipCounts.Lookup(only, &perCPU)
	if err == nil && m.raw.ApivipSpared != nil { // which the first release did not pin
		err = m.raw.ApivipSpared.Lookup(only, &spared)
	}
	if err != nil {
		return SocketCounters{}, fmt.Errorf("read the counters: %w", err)
	}
	sum := SocketCounters{Outcomes: map[Outcome]uint64{}, Endings: map[Ending]uint64{}}
	for i := range perCPU {
		cpu := &perCPU[i]
		sum.Outcomes[Steered] += cpu.Steered
		sum.Outcomes[NotVIP] += cpu.NotVip
		sum.Outcomes[Bypassed] += cpu.Bypassed
		sum.Outcomes[NoBackend] += cpu.NoBackend
		sum.Outcomes[OutOfScope] += cpu.OutOfScope
		sum.Outcomes[Orphaned] += cpu.Orphaned
		sum.Outcomes[NoMemory] += cpu.NoMemory
		sum.Endings[Established] += cpu.Established
		sum.Endings[Refused] += cpu.Refused
		sum.Endings[Unanswered] += cpu.Unanswered
		sum.Endings[Abandoned] += cpu.Abandoned
		sum.EventsLost += cpu.EventsLost
	}
	for i := range spared {
		cpu := &spared[i]
		sum.Outcomes[OwnNetfilter] += cpu.OwnNetfilter
		sum.Outcomes[Nested] += cpu.Nested
		sum.Outcomes[SteeringFailed] += cpu.SteeringFailed
		sum.Outcomes[Listener] += cpu.Listener
	}
	return sum, nil
}
