package routes

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/maps"
)

// slotsOf recovers the numbering that an earlier agent gave.
func slotsOf(vips []*maps.VIP) maps.Slots {
	var slots maps.Slots
	for _, vip := range vips {
		for slot, backend := range vip.Slots {
			if backend.IsValid() && !slices.Contains(slots[:], backend) {
				slots[slot] = backend
			}
		}
	}
	return slots
}

// assign gives every backend of one pool's routes a slot. A backend keeps its slot
// even while no route has it, until there is no other room: a newcomer should
// not inherit the refusal marks of the one that just left.
func assign(slots maps.Slots, routes []model.Route) (maps.Slots, error) {
	var wanted []netip.AddrPort
	for _, route := range routes {
		wanted = slices.Concat(wanted, route.Node, route.Pods)
	}
	slices.SortFunc(wanted, netip.AddrPort.Compare)
	wanted = slices.Compact(wanted)
	if len(wanted) > maps.MaxBackends {
		return slots, fmt.Errorf("%d backends are more than the limit of %d", len(wanted), maps.MaxBackends)
	}

	for _, backend := range wanted {
		if slices.Contains(slots[:], backend) {
			continue
		}
		free := slices.Index(slots[:], netip.AddrPort{})
		if free < 0 {
			free = slices.IndexFunc(slots[:], func(held netip.AddrPort) bool { return !slices.Contains(wanted, held) })
		}
		slots[free] = backend
	}
	return slots, nil
}

func setOf(slots *maps.Slots, backends []netip.AddrPort) maps.SlotSet {
	var set maps.SlotSet
	for _, backend := range backends {
		set |= 1 << slices.Index(slots[:], backend)
	}
	return set
}
