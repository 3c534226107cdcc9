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

// Rotation is one process's way round a VIP's backends.
type Rotation struct {
	maps  *Maps
	key   bpf.ApivipRoundRobinKey
	slots []int
	// Backends is in the order in which its dials reach them, from its home on.
	Backends []netip.AddrPort
}

// RotationOf returns that of the process which made a socket.
func (m *Maps) RotationOf(tag Tag, vip *VIP) (Rotation, error) {
	var baseline bpf.ApivipBaseline
	if err := m.raw.ApivipBaseline.Lookup(only, &baseline); err != nil {
		return Rotation{}, fmt.Errorf("read the node's seed: %w", err)
	}
	set := vip.Pods
	if tag.FromNode {
		set = vip.Node
	}
	set = cmp.Or(set&^vip.Terms.Distant, set)
	r := Rotation{maps: m, key: bpf.ApivipRoundRobinKey{Vip: encodeEndpoint(vip.Address), Tgid: uint32(tag.PID)}}
	home := homeAmong(set, uint64(baseline.Seed)<<32|uint64(r.key.Tgid))
	for i := range MaxBackends {
		if slot := (home + i) % MaxBackends; set.Has(slot) {
			r.slots, r.Backends = append(r.slots, slot), append(r.Backends, vip.Slots[slot])
		}
	}
	return r, nil
}

// homeAmong is home_among in bpf/choose.h, which explains it.
func homeAmong(set SlotSet, process uint64) int {
	for range 16 {
		process += 0x9e3779b97f4a7c15
		draw := (process ^ process>>30) * 0xbf58476d1ce4e5b9
		draw = (draw ^ draw>>27) * 0x94d049bb133111eb
		if left := set & SlotSet(draw^draw>>31); left != 0 {
			set = left
		}
	}
	return bits.TrailingZeros64(uint64(set))
}

// allBut is ALL_BUT in bpf/maps.h.
const allBut = MaxBackends

// Aim has the process's next dial go to one of its Backends, unless that fails meanwhile. So do all
// within that time: a Go client dials once for each waiting request, and keeps whichever is first.
func (r Rotation) Aim(backend netip.AddrPort, within time.Duration) error {
	i := slices.Index(r.Backends, backend)
	now, err := kernelTime()
	if err == nil {
		err = r.maps.raw.ApivipRotors.Put(r.key, bpf.ApivipRoundRobin{
			FailedUntil: uint64(now + within), FailedSlot: uint32(allBut + r.slots[i]),
			LastSlot: uint32(r.slots[(i+len(r.slots)-1)%len(r.slots)]),
		})
	}
	if err != nil {
		return fmt.Errorf("choose a process's next backend: %w", err)
	}
	return nil
}
