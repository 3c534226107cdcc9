package moves_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/decide/moves"
	"github.com/apivip/apivip/controlplane/model"
)

func TestALostAddressIsGivenUpOnlyOnceAServerIsReachedWithoutIt(t *testing.T) {
	for _, c := range []struct {
		name                 string
		after                time.Duration
		reached, dryRun, cut bool
	}{
		{name: "it may be back in a moment", after: time.Second / 2, reached: true},
		{name: "a server is reached", after: time.Second, reached: true, cut: true},
		{name: "no server is reached", after: time.Minute},
		{name: "the mode forbids it", after: time.Second, reached: true, dryRun: true},
		{name: "it is long ago", after: time.Hour, reached: true},
	} {
		var mover moves.Mover
		lost := model.Instant(1)
		mover.AddressLost(netip.MustParseAddr("192.0.2.11"), lost)
		view := &moves.View{
			Now: lost.Add(c.after), DryRun: c.dryRun, WakeAt: func(model.Instant) {},
			Redial: func(model.Instant, bool) bool { return c.reached },
		}
		orders, _ := mover.Step(view)
		if cut := len(orders) == 1 && orders[0].Purpose == model.Renumber; cut != c.cut {
			t.Errorf("%s: the orders are %v", c.name, orders)
		}
		for _, order := range orders {
			mover.Moved(model.Moved{Order: order}, view.Now)
		}
		if orders, _ = mover.Step(view); len(orders) > 0 {
			t.Errorf("%s: the orders are still %v", c.name, orders)
		}
	}
}
