package decide

import "github.com/apivip/apivip/controlplane/model"

// On a network that loses packets, TCP's back-off now and then stalls a sound
// server's etcd for seconds. Each stall looks like that server's own failure,
// witness and all. What tells them apart is the small losses before it.

// losses holds the times of the latest signs of loss, the oldest first.
type losses [signsOfLoss]model.Instant

func (l *losses) note(now model.Instant) {
	copy(l[:], l[1:])
	l[len(l)-1] = now
}

func (c *Core) lossy() bool { return c.losses[0] != 0 && c.now.Sub(c.losses[0]) < lossCounts }
