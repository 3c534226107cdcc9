package main

import (
	"net/netip"
	"time"

	"github.com/apivip/apivip/test/lab"
)

const (
	// An agent may act on what it saw this long ago.
	aftermath = 10 * time.Second

	// An apiserver closes a connection that says nothing for this long.
	idleClose = 32 * time.Second
	// Three sets of canaries at a time keep one on a backend for 20 s after it has left the map.
	canariesEvery  = 10 * time.Second
	canarySetsHeld = 3
)

// A canarySet is plain connections through a VIP, one to each backend. They send
// nothing, so no server has cause to reset them.
type canarySet struct {
	*lab.Dialer
	dialled time.Time
}

func (s *soak) checkCanaries(p *observer) {
	if n := len(p.canaries); n > 0 && time.Since(p.canaries[n-1].dialled) < canariesEvery {
		return
	}
	f := canarySet{p.host.StartDialer(), time.Now()}
	f.DialWith(lab.DialOptions{To: p.vip, Count: len(s.Seats), Concurrent: true, Background: true, Hold: true})
	if p.canaries = append(p.canaries, f); len(p.canaries) > canarySetsHeld {
		s.judgeCanaries(p, p.canaries[0])
		p.canaries[0].Close()
		p.canaries = p.canaries[1:]
	}
}

func (s *soak) judgeCanaries(p *observer, f canarySet) {
	for _, dial := range f.Dials() {
		s.checkTranslated(p, f.dialled, dial)
		if !dial.Peer.IsValid() {
			continue
		}
		s.score.held()
		if isReset(dial.End) && (dial.End != lab.EOF || dial.EndedAt.Sub(f.dialled) < idleClose) {
			s.judgeReset(p, "a canary beside "+p.String(), dial.Peer, dial.EndedAt, dial.EndedAt)
		}
	}
}

// checkConnection judges the end of client-go's, which lives longer than a canary.
// It may learn of a server's reset only when a partition has healed and TCP tries again.
func (s *soak) checkConnection(p *observer, stats lab.ClientStats) {
	if isReset(stats.BrokenBy) && stats.BrokenPeer.IsValid() {
		s.judgeReset(p, p.String(), stats.BrokenPeer, p.lastKnownWell(), stats.BrokenAt)
	}
}

// isReset counts EOF too, as an eviction sends a FIN first.
func isReset(end lab.Outcome) bool { return end == lab.EOF || end == lab.Reset || end == lab.Aborted }

// judgeReset judges one that came at some time in a period.
func (s *soak) judgeReset(p *observer, who string, backend netip.AddrPort, from, until time.Time) {
	backend, from = lab.OnFirstNetwork(backend), from.Add(-aftermath)
	switch {
	case s.Ledger.Between(from, until).Hit(p.worker, backend), s.Ledger.Vanished(backend, until):
		s.score.reset(ofBroken)
	case s.baseline.sawLag(backend, from, until):
		s.score.reset(ofLagging)
		s.score.notef("%s was reset at %s on %s, which was not broken but did lag", who, until.Format(clock), backend)
	default:
		s.score.reset(ofHealthy)
		s.score.violated(resets, "%s was reset at %s on %s, which was healthy", who, until.Format(clock), backend)
	}
}
