package decide

import "github.com/apivip/apivip/controlplane/model"

// On a network that loses packets, TCP's back-off now and then stalls a sound server's etcd
// for seconds. Such a stall looks like that server's own failure, and even has a witness.
// Only the smaller losses around it tell the two apart.

// losses has the times of the latest signs of packet loss, the oldest first. A sign is a
// retransmission to a healthy backend on another machine, which then answers.
type losses struct{ signs [signsOfLoss]model.Instant }

func (l *losses) noteSign(now model.Instant) {
	copy(l.signs[:], l.signs[1:])
	l.signs[len(l.signs)-1] = now
}

func (l *losses) lossy(now model.Instant) bool {
	return l.signs[0] != 0 && now.Sub(l.signs[0]) < lossLasts
}

// linkTested takes the end of a probe for loss, which only a reporter orders.
func (p *pool) linkTested(e model.Probed) {
	if e.Result == model.Lossy && p.trusts(e) {
		for range signsOfLoss {
			p.losses.noteSign(p.now)
		}
	}
}
