package outage

import (
	"net/netip"
	"slices"
	"testing"
)

// A ledger that excuses too much would let every run pass.
func TestWhatIsOwed(t *testing.T) {
	all := []netip.AddrPort{netip.MustParseAddrPort("192.0.2.11:6443"), netip.MustParseAddrPort("192.0.2.12:6443"), netip.MustParseAddrPort("192.0.2.13:6443")}
	a, b, c := all[0], all[1], all[2]
	here, there := new(Worker), new(Worker)
	for name, tc := range map[string]struct {
		harms  Harms
		usable []netip.AddrPort
	}{
		"nothing":                     {nil, all},
		"two apiservers":              {Harms{{Backend: a}, {Backend: b}}, all[2:]},
		"one member, twice":           {Harms{{Backend: a, Vote: true}, {Backend: a, Vote: true}}, all[1:]},
		"the quorum":                  {Harms{{Backend: a, Vote: true}, {Backend: b, Vote: true}}, nil},
		"this worker's link":          {Harms{{Backend: a, Worker: here}}, all[1:]},
		"the other worker":            {Harms{{Backend: c, Worker: there}, {Worker: there, Isolated: true}}, all},
		"this worker":                 {Harms{{Worker: here, Isolated: true}}, nil},
		"its agent":                   {Harms{{Worker: here, Agentless: true}}, all},
		"its agent, when it's needed": {Harms{{Worker: here, Agentless: true}, {Backend: a}}, nil},
	} {
		if got := tc.harms.Usable(here, all); !slices.Equal(got, tc.usable) {
			t.Errorf("%s: %v are usable, want %v", name, got, tc.usable)
		}
		if tc.harms.Hit(here, c) {
			t.Errorf("%s: excuses a reset on %v", name, c)
		}
	}
}
