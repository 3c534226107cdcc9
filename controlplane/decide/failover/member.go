package failover

import (
	"net/netip"
	"time"

	"github.com/apivip/apivip/controlplane/decide/witness"
	"github.com/apivip/apivip/controlplane/model"
)

// condition is how a member fares.
type condition int

const (
	unknown condition = iota // it has not passed yet, or has long been failing as all others do
	well                     // it answers reads that need the quorum
	gone                     // it refuses, and may still be finishing the requests that it has
	stalled                  // it fails while another member passes
	unfit                    // the apiserver could not connect to it
	foreign                  // it is not, or is no longer, a member of the apiserver's cluster
)

// member is one etcd member, on this machine or another.
type member struct {
	model.EtcdMember
	address   netip.AddrPort // invalid while it is unknown
	condition condition
	detail    string // why it is not well
	listed    bool
	used      bool // the apiserver may have connections to it

	test         witness.Test
	failingSince model.Instant // when the first of its failed questions began
	wellSince    model.Instant // zero if its last question failed
	passed       model.Instant
	took         time.Duration // its last answer, or its witness's

	question model.AskMember // the latest
	out      bool
	ended    model.Instant
}

func (m *member) pass(now model.Instant) {
	m.condition, m.detail, m.test = well, "", witness.Test{}
	m.passed, m.took = now, now.Sub(m.question.Began)
	if m.wellSince == 0 {
		m.wellSince = now
	}
}

func (m *member) fail(now model.Instant, detail string) {
	if !m.test.Failing() {
		m.failingSince = m.question.Began
	}
	m.test.Fail(m.question.Began, now)
	m.wellSince, m.detail = 0, detail
}

func (m *member) become(c condition, detail string) {
	m.condition, m.detail, m.test, m.wellSince = c, detail, witness.Test{}, 0
}

func (m *member) mayHaveConnections() bool { return m.used && m.address.IsValid() }

func (m *member) quick() bool { return slowFactor*m.took <= shortestTimeout }

// inDoubt reports whether the member has begun to fail, and is still being used.
func (m *member) inDoubt() bool { return m.condition == well && m.test.Failing() }

// judge gives up on a member that has been failing for long enough.
func (m *member) judge(v View, patience time.Duration) {
	switch failing := v.Now.Sub(m.failingSince); {
	case !m.test.Failing() || m.condition == foreign || m.condition == stalled:
	case m.test.Proven() && failing >= patience && (!v.MayBeLoss || failing >= v.HangCounts):
		m.condition = stalled
	case m.test.NeedsWitness() && failing >= quorumLostAfter:
		m.condition = unknown
	}
}

// due returns when to ask next. It takes the time after which some other member needs a witness, if one does.
func (m *member) due(witnessWanted model.Instant) model.Instant {
	switch {
	case m.test.NeedsRetry() || m.question.Began < witnessWanted:
		return 0
	case m.inDoubt():
		return m.ended.Add(doubtPeriod)
	}
	return m.ended.Add(askPeriod)
}

func (m *member) timeout(now model.Instant) time.Duration {
	shortest := shortestTimeout
	switch {
	case m.test.NeedsRetry():
		shortest = max(shortest, m.failingSince.Add(stallCounts).Sub(now))
	case m.condition != well: // it needs time for a handshake, or it could never recover
		shortest = longestTimeout
	}
	return min(max(shortest, slowFactor*m.took), longestTimeout)
}
