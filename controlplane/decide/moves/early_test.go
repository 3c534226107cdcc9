package moves_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/decide/moves"
	"github.com/apivip/apivip/controlplane/model"
)

func TestABalancerIsSilentOnlyWithAWitnessBeforeItsLatestFailure(t *testing.T) {
	balancer, server := netip.MustParseAddrPort("192.0.2.100:6443"), netip.MustParseAddrPort("192.0.2.1:6443")
	for _, c := range []struct {
		name   string
		passes []bool // whether a server passes before each failed check
		cut    bool
	}{
		{"two failures", []bool{true, true}, false},
		{"three failures", []bool{true, true, true}, true},
		{"no server passes", []bool{false, false, false, false}, false},
		{"the servers fail too by the third", []bool{true, true, false}, false},
		{"a server passes again", []bool{true, true, false, true}, true},
	} {
		var mover moves.Mover
		view := &moves.View{
			Now: 1, Calm: true, WakeAt: func(model.Instant) {}, Adoptions: []model.Adoption{{Address: balancer}},
			Routes: []model.Route{{VIP: balancer, Kind: model.AdoptedVIP, Node: []netip.AddrPort{server}}},
		}
		mover.FoundEarly([]netip.AddrPort{balancer}, view.Now)
		for _, passes := range c.passes {
			view.Now, view.PassedSince = view.Now.Add(time.Minute), func(model.Instant) bool { return passes }
			_, probes := mover.Step(view)
			if len(probes) != 1 {
				t.Fatalf("%s: the checks are %v", c.name, probes)
			}
			mover.BalancerChecked(model.Probed{Probe: probes[0], Result: model.Refused}, true, 0, view.Now)
		}
		orders, _ := mover.Step(view)
		if cut := len(orders) == 1 && orders[0].Purpose == model.Unstick; cut != c.cut {
			t.Errorf("%s: the orders are %v", c.name, orders)
		}
	}
}
