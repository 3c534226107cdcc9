package main

import (
	"errors"
	"time"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/outage"
)

const (
	// One round in ten outlasts the slowest eviction but that of a stopping server,
	// so that one that should not come has time to.
	longStand  = 25 * time.Second
	restWithin = 3 * time.Minute
)

// deal draws the faults of one round.
func (s *soak) deal(deck *outage.Deck) (round outage.Round) {
	for range outage.Pick(s.Cluster, []int{1, 2, 2, 3, 3}) {
		kind := kinds[deck.Top(s.Random)]
		f := kind.draw(s)
		f.Kind = kind.name
		if !round.Add(f) {
			break
		}
		deck.Take()
	}
	return round
}

func (s *soak) play(round outage.Round) {
	s.score.played(round)
	s.Play(round, s.stand)
	s.checkAgentsLive()
}

// stand lets the faults work. Most stay until the clients have got round them, as
// a fault that is mended within the bound would prove nothing.
func (s *soak) stand() {
	struck, period := time.Now(), s.UpTo(outage.LongestStand)
	switch s.Random.IntN(10) {
	case 0:
		time.Sleep(longStand)
	case 1, 2:
		time.Sleep(period / 4)
		return
	}
	time.Sleep(period)
	_ = outage.Await(2*slowBound, func() error { return s.watch.served(struck.Add(time.Second)) }) // the watch reports whoever is late
}

func (s *soak) checkAgentsLive() {
	agents := []*lab.Agent{s.steady().Agent, s.Restless().Agent}
	for _, seat := range s.Seats {
		agents = append(agents, seat.Agent)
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
	err := outage.Await(restWithin, func() error {
		errs := []error{s.watch.served(began)}
		for _, w := range s.Workers {
			errs = append(errs, w.Agent.Ready(), w.Agent.InState(model.Active, s.Backends()...), hasStored(w, s.Backends()))
		}
		for _, seat := range s.Seats {
			errs = append(errs, seat.Agent.Ready(), seat.Agent.InState(model.Active, s.Backends()...))
		}
		return errors.Join(errs...)
	})
	if err != nil {
		s.score.violated(settling, "with nothing broken for %v: %v", restWithin, err)
	}
}
