package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

const (
	longestStagger = 2 * time.Second
	longestStand   = 8 * time.Second
	// One round in ten outlasts the slowest eviction but that of a stopping server,
	// so that one that should not come has time to.
	longStand  = 25 * time.Second
	restWithin = 3 * time.Minute
)

// A deck deals every kind of fault once before it deals any again.
type deck struct{ kinds []int }

// deal draws the faults of one round.
func (d *deck) deal(s *soak) (round []fault) {
	var taken []part
	for range pick(s, []int{1, 2, 2, 3, 3}) {
		if len(d.kinds) == 0 {
			d.kinds = s.random.Perm(len(kinds))
		}
		kind := kinds[d.kinds[0]]
		f := kind.draw(s)
		if slices.ContainsFunc(f.takes, func(p part) bool { return slices.Contains(taken, p) }) {
			break
		}
		f.kind, d.kinds, taken = kind.name, d.kinds[1:], append(taken, f.takes...)
		if f.changesMembers {
			round = slices.Insert(round, 0, f)
		} else {
			round = append(round, f)
		}
	}
	return round
}

// play injects the faults of a round, and leaves a whole control plane. The agents
// may still be catching up when the next begins.
func (s *soak) play(round []fault) {
	var names []string
	for _, f := range round {
		names = append(names, fmt.Sprintf("%s (%s)", f.kind, f.victim))
	}
	s.score.played(round, strings.Join(names, ", "))

	ends := make([]func(), len(round))
	for i, f := range round {
		time.Sleep(s.upTo(longestStagger))
		if f.prelude != nil {
			f.prelude()
		}
		ends[i] = s.ledger.open(f.harm)
		f.inject()
	}
	s.stand()
	for i, f := range slices.Backward(round) {
		time.Sleep(s.upTo(longestStagger))
		f.repair()
		if f.harm.worker != nil {
			ends[i]()
		} else {
			defer ends[i]() // a server needs time to work again
		}
	}
	s.revive()
	s.checkAgentsLive()
}

// stand lets the faults work. Most stay until the clients have got round them, as
// a fault that is mended within the bound would prove nothing.
func (s *soak) stand() {
	struck, period := time.Now(), s.upTo(longestStand)
	switch s.random.IntN(10) {
	case 0:
		time.Sleep(longStand)
	case 1, 2:
		time.Sleep(period / 4)
		return
	}
	time.Sleep(period)
	_ = await(2*slowBound, func() error { return s.watch.served(struck.Add(time.Second)) }) // the watch reports whoever is late
}

func (s *soak) checkAgentsLive() {
	agents := []*lab.Agent{s.steady().agent, s.restless().agent}
	for _, seat := range s.seats {
		agents = append(agents, seat.agent)
	}
	for _, agent := range agents {
		if !agent.Running() {
			s.score.violated(settling, "%s has exited: %v", agent, agent.Wait())
			agent.Start()
		}
	}
}

// rest waits until no trace of a fault is left.
func (s *soak) rest() {
	began := time.Now()
	err := await(restWithin, func() error {
		errs := []error{s.watch.served(began)}
		for _, w := range s.workers {
			errs = append(errs, w.agent.Ready(), w.agent.InState(model.Active, s.backends()...), w.hasStored(s.backends()))
		}
		for _, seat := range s.seats {
			errs = append(errs, seat.agent.Ready(), seat.agent.InState(model.Active, s.backends()...))
		}
		return errors.Join(errs...)
	})
	if err != nil {
		s.score.violated(settling, "with nothing broken for %v: %v", restWithin, err)
	}
}
