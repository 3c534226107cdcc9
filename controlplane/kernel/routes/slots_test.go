package routes

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/maps"
)

// numbered returns the backends from first to last.
func numbered(first, last int) []netip.AddrPort {
	var backends []netip.AddrPort
	for n := first; n <= last; n++ {
		backends = append(backends, netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, byte(n)}), 6443))
	}
	return backends
}

func holding(backends ...[]netip.AddrPort) (slots maps.Slots) {
	copy(slots[:], slices.Concat(backends...))
	return slots
}

func TestAssign(t *testing.T) {
	for name, c := range map[string]struct {
		before maps.Slots
		routes []model.Route
		want   maps.Slots
	}{
		"one slot for all VIPs": {
			holding(), []model.Route{{Node: numbered(1, 2), Pods: numbered(2, 3)}, {Node: numbered(1, 2)}}, holding(numbered(1, 3)),
		},
		"a backend keeps its slot": {
			holding(numbered(2, 3)), []model.Route{{Node: numbered(1, 3)}}, holding(numbered(2, 3), numbered(1, 1)),
		},
		"a newcomer inherits no slot": {
			holding(numbered(1, 3)), []model.Route{{Node: numbered(2, 4)}}, holding(numbered(1, 4)),
		},
		"unless there is no other": {
			holding(numbered(1, 64)), []model.Route{{Node: numbered(1, 9), Pods: numbered(11, 65)}},
			holding(numbered(1, 9), numbered(65, 65), numbered(11, 64)),
		},
		"all replaced at once": {
			holding(numbered(1, 64)), []model.Route{{Node: numbered(65, 128)}}, holding(numbered(65, 128)),
		},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := assign(c.before, c.routes)
			if err != nil || got != c.want {
				t.Fatalf("got %v, %v\nwant %v", got, err, c.want)
			}
			vip := maps.VIP{Slots: got}
			for _, route := range c.routes {
				if back := vip.Backends(setOf(&got, route.Pods)); !slices.Equal(back, route.Pods) {
					t.Errorf("%v reads back as %v", route.Pods, back)
				}
			}
		})
	}
}

func TestApplyRefusesTooMuch(t *testing.T) {
	for want, routes := range map[string][]model.Route{
		"65 backends are more than the limit of 64": {{Node: numbered(1, 40)}, {Pods: numbered(30, 65)}},
		"17 VIPs are more than the limit of 16":     make([]model.Route, 17),
	} {
		// With no maps, so that touching the kernel would panic.
		if err := new(Table).Apply(routes); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// An agent may have died between the writes of two VIPs.
func TestSlotsOfAdoptsEachBackendOnce(t *testing.T) {
	got := slotsOf([]*maps.VIP{
		{Slots: holding(numbered(1, 2))},
		{Slots: holding(numbered(2, 2), make([]netip.AddrPort, 1), numbered(3, 3))},
	})
	if want := holding(numbered(1, 3)); got != want {
		t.Errorf("got %v", got)
	}
}
