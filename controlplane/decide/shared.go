package decide

import (
	"time"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// sharedFailure is a time in which no backend worked, because quorum was lost, all were overloaded, or this
// node was cut off. Backends come back at different speeds, and the first must not be the witness against the
// rest. So soft evictions pause afterwards, for as long as the failure lasted.
type sharedFailure struct {
	since       model.Instant // zero while there is none
	pausedUntil model.Instant

	lastPass   model.Instant // when the latest /readyz that passed began
	lastQuorum model.Instant // when the latest quorum read succeeded
	readError  string        // why the latest quorum read failed, if its backend passes /readyz
}

func (s *sharedFailure) ongoing() bool { return s.since != 0 }

// calm reports whether a soft eviction could go now.
func (s *sharedFailure) calm(now model.Instant) bool { return !s.ongoing() && now >= s.pausedUntil }

// noteQuorum ends a shared failure. A passing /readyz does not, as it may come from a cache.
func (s *sharedFailure) noteQuorum(now model.Instant) {
	s.lastQuorum = now
	if s.ongoing() {
		s.pause(now, now.Sub(s.since))
		s.since = 0
	}
}

func (s *sharedFailure) pause(now model.Instant, d time.Duration) {
	s.pausedUntil = max(s.pausedUntil, now.Add(min(d, longestPause)))
}

// beginSharedFailure dates the failure from the last good news, as it may have begun at any time since. If
// there has been no good news, it began before the agent did, and may have lasted long.
func (p *pool) beginSharedFailure(noticed model.Instant) {
	s := &p.shared
	if s.ongoing() {
		return
	}
	s.since = min(noticed, max(s.lastPass, s.lastQuorum))
	if s.since == 0 {
		s.since = p.started.Add(-longestPause)
	}
	p.dismissWitnesses()
}

func (p *pool) followSharedFailure() {
	mayWork := func(b *backend) bool {
		return b.passing() && !p.outweighed(b) || b.probes.last == "" && b.membership.vouched
	}
	if len(p.backends) > 0 && !p.some(mayWork) {
		p.beginSharedFailure(p.now)
	}
	maybeCutOff := p.onlyHereAnswers() && p.some(func(b *backend) bool { return b.probes.last == model.Unanswered && b.silence.needsWitness() })
	if p.shared.ongoing() || maybeCutOff {
		p.seekWitness(p.backends, inSlot)
	}
	p.wakeAt(p.shared.pausedUntil)

	if p.shared.readError != "" && p.some((*backend).passing) {
		p.warn(problem.NoWitness,
			"the agent cannot read the Service default/kubernetes ("+p.shared.readError+"), and without that read it moves few connections off a failed backend")
	}
}

// lossy reports whether the network loses packets. TCP's back-off may then stall a sound server's
// etcd for seconds. Such a stall looks like that server's own failure, and even has a witness. Only the smaller
// losses around it tell the two apart: retransmissions to a healthy backend on another machine, which then answers.
func (p *pool) lossy() bool { return p.losses.since(p.now.Add(-lossLasts), signsOfLoss) }
