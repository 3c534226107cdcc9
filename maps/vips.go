package maps

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/bpf"
)

// Kind tells where a VIP comes from. The programs treat all kinds alike; it is
// stored so that an agent can make sense of the pins that it finds.
type Kind uint32

// The kinds of VIP.
const (
	Service  = Kind(bpf.ApivipVipKindVIP_SERVICE)
	Loopback = Kind(bpf.ApivipVipKindVIP_LOOPBACK)
	Extra    = Kind(bpf.ApivipVipKindVIP_EXTRA)
	Adopted  = Kind(bpf.ApivipVipKindVIP_ADOPTED)
)

// Slots numbers backends. Rotation and refusal marks go by slot, so a backend
// should keep its slot, and have the same one in every VIP of a pool.
type Slots [MaxBackends]netip.AddrPort

// SlotSet has one bit for each slot.
type SlotSet uint64

// Has reports whether the slot is in the set.
func (s SlotSet) Has(slot int) bool { return s&(1<<slot) != 0 }

// VIP is a virtual address and its backends.
type VIP struct {
	Address netip.AddrPort
	Kind    Kind
	Pool    uint32
	Slots   Slots
	Node    SlotSet // serve the node's own network namespace
	Pods    SlotSet // serve every other one
	Distant SlotSet // serve only when all others have failed
	Terms   Terms
}

// Terms are the VIP's flags. They say when a dial is steered, and when it passes through.
type Terms struct {
	Works       bool // the address answers without apivip
	Needed      bool // kubelet dials it
	Shadows     bool // steer it even if a program listens at the address
	EveryPod    bool // steer every pod, and not only the plain ones
	Healthy     bool // its backends pass their probes, so a failed dial is the pod's own fault
	DaemonsOnly bool // steer only the programs that SetDaemons named
}

// Backends returns the addresses in the given slots, sorted.
func (v *VIP) Backends(set SlotSet) []netip.AddrPort {
	var backends []netip.AddrPort
	for slot, backend := range v.Slots {
		if set.Has(slot) {
			backends = append(backends, backend)
		}
	}
	slices.SortFunc(backends, netip.AddrPort.Compare)
	return backends
}

// SetVIP adds a VIP, or replaces it in one step: a dial sees all of the old
// backends or all of the new.
func (m *Maps) SetVIP(v *VIP) error {
	value, err := encodeVIP(v)
	if err == nil {
		err = m.raw.ApivipVipsV2.Update(encodeEndpoint(v.Address), value, ebpf.UpdateLock)
	}
	if errors.Is(err, unix.E2BIG) {
		err = fmt.Errorf("there are %d VIPs already, which is the limit: remove one from extraVIPs", MaxVIPs)
	}
	return wrap("set VIP "+v.Address.String(), err)
}

func encodeVIP(v *VIP) (*bpf.ApivipVip, error) {
	if v.Pool >= MaxVIPs {
		return nil, fmt.Errorf("pool %d is past the last, %d", v.Pool, MaxVIPs-1)
	}
	t := v.Terms
	value := &bpf.ApivipVip{
		Kind:         bpf.ApivipVipKind(v.Kind),
		Pool:         v.Pool,
		NodeSlots:    uint64(v.Node),
		PodSlots:     uint64(v.Pods),
		DistantSlots: uint64(v.Distant),
	}
	value.Flags = bpf.ApivipVipFlags{
		Works: t.Works, Needed: t.Needed, Shadows: t.Shadows, EveryPod: t.EveryPod, Healthy: t.Healthy, DaemonsOnly: t.DaemonsOnly,
	}
	for slot, backend := range v.Slots {
		switch {
		case !(v.Node | v.Pods).Has(slot):
		case !backend.IsValid() || backend.Port() == 0:
			return nil, fmt.Errorf("slot %d is in use but holds no backend", slot)
		case v.Address.Addr().Is4() && !backend.Addr().Is4():
			return nil, fmt.Errorf("an IPv4 socket cannot reach %s", backend)
		default:
			value.Slots[slot] = encodeEndpoint(backend)
			if backend.Addr().Is4() {
				value.Ipv4Slots |= 1 << slot
			}
		}
	}
	return value, nil
}

// DeleteVIP makes an address an ordinary one again.
func (m *Maps) DeleteVIP(address netip.AddrPort) error {
	key := encodeEndpoint(address)
	err := unlessMissing(m.raw.ApivipVipsV2.Delete(key))
	if err == nil {
		err = unlessMissing(m.raw.ApivipCautions.Delete(key))
	}
	return wrap("delete VIP "+address.String(), err)
}

// VIPs returns every VIP, sorted by address. The ebpf package's iterator will not
// do: it reads without the lock, and repeats keys or gives up if one is deleted.
func (m *Maps) VIPs() ([]*VIP, error) {
	var (
		found = map[bpf.ApivipEndpoint]*VIP{}
		key   bpf.ApivipEndpoint
		value bpf.ApivipVip
	)
	err := m.raw.ApivipVipsV2.NextKey(nil, &key)
	for ; err == nil; err = m.raw.ApivipVipsV2.NextKey(key, &key) {
		err := m.raw.ApivipVipsV2.LookupWithFlags(key, &value, ebpf.LookupLock)
		if err == nil {
			found[key] = decodeVIP(key, &value)
		}
		if unlessMissing(err) != nil {
			return nil, fmt.Errorf("read VIP %s: %w", decodeEndpoint(key), err)
		}
	}
	if unlessMissing(err) != nil {
		return nil, fmt.Errorf("read VIPs: %w", err)
	}
	return slices.SortedFunc(maps.Values(found), func(a, b *VIP) int { return a.Address.Compare(b.Address) }), nil
}

func decodeVIP(key bpf.ApivipEndpoint, value *bpf.ApivipVip) *VIP {
	f := value.Flags
	return &VIP{
		Address: decodeEndpoint(key),
		Kind:    Kind(value.Kind),
		Pool:    value.Pool,
		Slots:   decodeSlots(&value.Slots),
		Node:    SlotSet(value.NodeSlots),
		Pods:    SlotSet(value.PodSlots),
		Distant: SlotSet(value.DistantSlots),
		Terms:   Terms{f.Works, f.Needed, f.Shadows, f.EveryPod, f.Healthy, f.DaemonsOnly},
	}
}

func decodeSlots(raw *[MaxBackends]bpf.ApivipEndpoint) (slots Slots) {
	for slot, backend := range raw {
		slots[slot] = decodeEndpoint(backend)
	}
	return slots
}
