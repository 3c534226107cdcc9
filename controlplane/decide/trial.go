package decide

import (
	"net/netip"

	"github.com/apivip/apivip/controlplane/model"
)

// A trial tells a backend's own failure from one that all share, or that is
// really this node's: A fails, then B succeeds, then A fails again. Each step
// must begin after the one before it ended. Any success of A ends the trial.
type trial struct {
	opened   model.Instant // when the first failure ended
	latest   model.Instant // and the latest one
	failures int

	witness   netip.AddrPort
	witnessed model.Instant
	proven    bool
}

func (t *trial) open() bool { return t.failures > 0 }

func (t *trial) fail(began, now model.Instant) {
	if !t.open() {
		t.opened = now
	}
	t.failures, t.latest = t.failures+1, now
	t.proven = t.proven || t.witness.IsValid() && began >= t.witnessed
}

func (t *trial) needsWitness() bool { return t.open() && !t.witness.IsValid() }

// hear offers the trial another backend's success, and reports whether that is
// the witness that it was waiting for.
func (t *trial) hear(witness netip.AddrPort, began, now model.Instant) bool {
	if !t.needsWitness() || began < t.opened {
		return false
	}
	t.witness, t.witnessed = witness, now
	return true
}

func (t *trial) dismissWitness() {
	t.witness, t.witnessed, t.proven = netip.AddrPort{}, 0, false
}
