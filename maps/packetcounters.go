package maps

import (
	"fmt"

	"github.com/apivip/apivip/bpf"
)

// The outcomes that only a guest's SYN can have. It shares Steered, NoBackend
// and Orphaned with the connect hook.
const (
	TableFull Outcome = "table_full" // passed through
	OverQuota Outcome = "over_quota" // passed through, as its link has its share of the table
	Clashed   Outcome = "clashed"    // dropped, as another flow has its port to that backend, or took its reservation first
)

// PacketCounters are the packet path's totals since its maps were made.
type PacketCounters struct {
	Flows int // in the table now

	GuestSYNs map[Outcome]uint64 // those for a VIP
	ByXDP     uint64             // segments that XDP translated

	Rescued        uint64
	RefusalsHidden uint64
	RescuesLost    uint64 // a backend answered, and the table had no place for the flow
}

// Counters adds up the counters of all CPUs.
func (f *Flows) Counters() (PacketCounters, error) {
	var perCPU []bpf.PacketPacketCounters
	if err := f.raw.ApivipPackets.Lookup(only, &perCPU); err != nil {
		return PacketCounters{}, fmt.Errorf("read the packet path's counters: %w", err)
	}
	flows, err := f.All()
	sum := PacketCounters{Flows: len(flows), GuestSYNs: map[Outcome]uint64{}}
	for i := range perCPU {
		cpu := &perCPU[i]
		sum.GuestSYNs[Steered] += cpu.Steered
		sum.GuestSYNs[NoBackend] += cpu.NoBackend
		sum.GuestSYNs[Orphaned] += cpu.Orphaned
		sum.GuestSYNs[TableFull] += cpu.TableFull
		sum.GuestSYNs[OverQuota] += cpu.OverQuota
		sum.GuestSYNs[Clashed] += cpu.Clashed
		sum.ByXDP += cpu.ByXdp
		sum.Rescued += cpu.Rescued
		sum.RefusalsHidden += cpu.RefusalsHidden
		sum.RescuesLost += cpu.RescuesLost
	}
	return sum, err
}
