package main

import (
	"net/netip"
	"slices"
	"testing"
)

// A ledger that excuses too much would let every run pass.
func TestWhatIsOwed(t *testing.T) {
	all := []netip.AddrPort{netip.MustParseAddrPort("192.0.2.11:6443"), netip.MustParseAddrPort("192.0.2.12:6443"), netip.MustParseAddrPort("192.0.2.13:6443")}
	a, b, c := all[0], all[1], all[2]
	here, there := new(worker), new(worker)
	for name, tc := range map[string]struct {
		harms  harms
		usable []netip.AddrPort
	}{
		"nothing":                     {nil, all},
		"two apiservers":              {harms{{backend: a}, {backend: b}}, all[2:]},
		"one member, twice":           {harms{{backend: a, vote: true}, {backend: a, vote: true}}, all[1:]},
		"the quorum":                  {harms{{backend: a, vote: true}, {backend: b, vote: true}}, nil},
		"this worker's link":          {harms{{backend: a, worker: here}}, all[1:]},
		"the other worker":            {harms{{backend: c, worker: there}, {worker: there, isolated: true}}, all},
		"this worker":                 {harms{{worker: here, isolated: true}}, nil},
		"its agent":                   {harms{{worker: here, agentless: true}}, all},
		"its agent, when it's needed": {harms{{worker: here, agentless: true}, {backend: a}}, nil},
	} {
		if got := tc.harms.usable(here, all); !slices.Equal(got, tc.usable) {
			t.Errorf("%s: %v are usable, want %v", name, got, tc.usable)
		}
		if tc.harms.hit(here, c) {
			t.Errorf("%s: excuses a reset on %v", name, c)
		}
	}
}
