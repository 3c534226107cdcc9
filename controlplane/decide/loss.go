package decide

import "github.com/apivip/apivip/controlplane/model"

// On a network that loses packets, TCP's back-off now and then stalls a sound
// server's etcd for seconds. Each stall looks like that server's own failure,
// witness and all. What tells them apart is the small losses around it.

// losses is what is known of those.
type losses struct {
	signs   [signsOfLoss]model.Instant // the latest, the oldest first
	sampled model.Instant              // when the links were last put to the test
	samples int                        // that are out
}

func (l *losses) note(now model.Instant) {
	copy(l.signs[:], l.signs[1:])
	l.signs[len(l.signs)-1] = now
}

func (c *poolCore) lossy() bool {
	return c.losses.signs[0] != 0 && c.now.Sub(c.losses.signs[0]) < lossCounts
}

// sampleLoss tests the links to other machines, once for a stall that began at that
// time, and reports whether the results are in. The first stall may come before
// any sign has.
func (c *poolCore) sampleLoss(stalled model.Instant) bool {
	if l := &c.losses; l.sampled < stalled && l.samples == 0 && !c.lossy() {
		others := c.where(func(b *backend) bool { return !c.isHere(b) && b.served && !b.unreachable() })
		l.sampled = c.now
		for _, b := range others[:min(len(others), linksSampled)] {
			l.samples++
			c.order(b, model.Loss, lossTimeout)
		}
	}
	return c.losses.samples == 0
}

func (c *poolCore) sampled(e model.Probed) {
	c.losses.samples--
	if e.Result == model.Lossy && !c.spoilt(e) {
		for range signsOfLoss {
			c.losses.note(c.now)
		}
	}
}
