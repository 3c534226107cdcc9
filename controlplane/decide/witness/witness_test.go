package witness_test

import (
	"net/netip"
	"testing"

	"github.com/apivip/apivip/controlplane/decide/witness"
)

func TestEachStepMustBeginAfterTheLast(t *testing.T) {
	b := netip.MustParseAddrPort("192.0.2.12:6443")
	var test witness.Test
	for _, step := range []struct {
		what                 string
		do                   func()
		needsWitness, proven bool
	}{
		{"B passes before A has failed", func() { test.Offer(b, 1, 2) }, false, false},
		{"A fails", func() { test.Fail(3, 10) }, true, false},
		{"B passes, but began before that ended", func() { test.Offer(b, 9, 11) }, true, false},
		{"B passes", func() { test.Offer(b, 10, 20) }, false, false},
		{"A fails, but began before that ended", func() { test.Fail(19, 21) }, false, false},
		{"A fails again", func() { test.Fail(20, 30) }, false, true},
		{"the witness is still fresh", func() { test.Expire(19) }, false, true},
		{"it has gone stale", func() { test.Expire(20) }, true, false},
	} {
		if step.do(); test.NeedsWitness() != step.needsWitness || test.Proven() != step.proven {
			t.Fatalf("%s: %+v", step.what, test)
		}
	}
}
