package maps

import (
	"cmp"
	"fmt"
	"math/bits"
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/bpf"
)

// Rotation is the order in which one process dials a VIP's backends.
type Rotation struct {
	maps  *Maps
	key   bpf.ApivipRoundRobinKey
	slots []int
	// Backends is in the order in which its dials reach them.
	Backends []netip.AddrPort
}

// RotationOf returns the rotation of the process that made a socket.
func (m *Maps) RotationOf(tag Tag, vip *VIP) (Rotation, error) {
	var baseline bpf.ApivipBaseline
	if err := m.raw.ApivipBaseline.Lookup(only, &baseline); err != nil {
		return Rotation{}, fmt.Errorf("read the node's seed: %w", err)
	}
	set := vip.Pods
	if tag.FromNode {
		set = vip.Node
	}
	set = cmp.Or(set&^vip.Distant, set)
	r := Rotation{maps: m, key: bpf.ApivipRoundRobinKey{Vip: encodeEndpoint(vip.Address), Tgid: uint32(tag.PID)}}
	for slot := range MaxBackends {
		if set.Has(slot) {
			r.slots, r.Backends = append(r.slots, slot), append(r.Backends, vip.Slots[slot])
		}
	}
	if bits.OnesCount32(baseline.Seed^r.key.Tgid)%2 == 1 { // see turn_after in bpf/choose.h
		slices.Reverse(r.slots)
		slices.Reverse(r.Backends)
	}
	return r, nil
}

// allBut is ALL_BUT in bpf/maps.h.
const allBut = MaxBackends

// Aim sends the process's dials to one of its Backends for a time, unless that backend fails.
// One dial would not be enough: a Go client dials once for each waiting request, and keeps
// whichever connection is ready first.
func (r Rotation) Aim(backend netip.AddrPort, within time.Duration) error {
	i := slices.Index(r.Backends, backend)
	err := r.maps.raw.ApivipRotors.Put(r.key, bpf.ApivipRoundRobin{
		FailedUntil: uint64(kernelTime() + within), FailedSlot: uint32(allBut + r.slots[i]),
		LastSlot: uint32(r.slots[(i+len(r.slots)-1)%len(r.slots)]),
	})
	return wrap("choose a process's next backend", err)
}
