package reporter

import "github.com/apivip/apivip/controlplane/model"

// links looks for packet loss on the way to other machines. The first stall of etcd
// may come before any other sign of it.
type links struct {
	began model.Instant // when the latest test began
	out   int           // how many probes are under way
}

// test looks for loss once for each stall of etcd. It takes the time at which the stall began.
func (l *links) test(t *turn, stalled model.Instant) {
	if l.began >= stalled || l.out > 0 || t.Lossy {
		return
	}
	l.began = t.Now
	for _, peer := range t.Peers[:min(len(t.Peers), linksTested)] {
		l.out++
		t.order(peer, model.Loss, lossTimeout)
	}
}

func (l *links) ended(probe model.Probe) {
	if probe.Began == l.began && l.out > 0 { // the pool makes such probes too
		l.out--
	}
}

func (l links) tested() bool { return l.out == 0 }
