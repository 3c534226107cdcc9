package decide

import (
	"fmt"
	"net/netip"

	"github.com/apivip/apivip/controlplane/model"
)

// heard orders one author's reports, which come by two watches that may lag.
type heard struct {
	incarnation string
	sequence    uint64 // the highest seen
	applied     uint64 // the highest that came live

	retired   string // the incarnation before
	retiredAt model.Instant
}

// testimony is a live report that came through another backend. That backend
// had a quorum after the report was written, so it is a witness.
type testimony struct {
	via netip.AddrPort
	at  model.Instant
}

// current notes a report, and tells whether no later one has been seen.
func (h *heard) current(e model.Reported, now model.Instant) bool {
	r := e.Report
	switch {
	case r.Incarnation == h.incarnation:
	case h.incarnation == "":
		h.incarnation = r.Incarnation
	case e.Delivery == model.Listed:
		return true // of unknown age, so it displaces nothing; nor is it evidence
	case r.Incarnation == h.retired && now.Sub(h.retiredAt) < retiredFor:
		return false
	default:
		*h = heard{incarnation: r.Incarnation, retired: h.incarnation, retiredAt: now}
	}
	h.sequence = max(h.sequence, r.Sequence)
	return r.Sequence == h.sequence
}

func (c *poolCore) reported(e model.Reported) {
	r := e.Report
	subject := c.find(r.Address)
	if subject == nil {
		return
	}
	h := c.authors[r.Node]
	if h == nil {
		h = &heard{}
		c.authors[r.Node] = h
	}
	if !h.current(e, c.now) {
		return
	}

	live := e.Delivery == model.Changed && (c.resumed == 0 || c.now.Sub(c.resumed) >= deafAfterStall)
	news := live && r.Sequence > h.applied
	if live {
		h.applied = r.Sequence
		subject.node = r.Node
	}
	// The report is of a server, which may have an address in each family.
	for _, b := range c.where(func(b *backend) bool { return sameMachine(b, subject) && b.address.Port() == r.Address.Port() }) {
		switch {
		case r.Health == model.Ready:
			c.vouch(b, e.Delivery)
		case live:
			c.testify(b, e, news)
		default:
			if b.vouched = 0; b.healthy() {
				c.prompt(b)
			}
		}
	}
}

// vouch takes a good report. It calls off a reset, but only probes readmit.
func (c *poolCore) vouch(b *backend, delivery model.Delivery) {
	b.testimony = testimony{}
	if delivery != model.Listed {
		b.vouched = c.now
	}
	if b.unreachable() {
		b.dialPrompted = c.now
	}
}

// testify takes a bad report that is live. If it is no news, it is the other
// watch's copy, which can at most bring the witness that the first one lacked.
func (c *poolCore) testify(b *backend, e model.Reported, news bool) {
	if news {
		b.vouched, b.testimony = 0, testimony{}
		b.accuse(&b.reported, chargeOf(e.Report), c.now)
	}
	via := c.find(e.Via)
	stands := b.reported.row != 0 && (news || b.passes == 0)
	if stands && via != nil && !sameMachine(via, b) && !b.testimony.via.IsValid() && c.now.Sub(b.charged) < witnessLasts {
		b.testimony = testimony{via: e.Via, at: c.now}
	}
}

func chargeOf(r model.Report) charge {
	switch {
	case r.Health == model.MemberRemoved:
		return charge{removed, fmt.Sprintf("the agent on %s says that its etcd member was removed", r.Node)}
	case r.Cause == model.CauseStopping:
		return charge{stopping, fmt.Sprintf("the agent on %s says that it is stopping", r.Node)}
	}
	return charge{unready, fmt.Sprintf("the agent on %s says that it is unready: %s", r.Node, r.Cause)}
}
