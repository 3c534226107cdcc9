// Soak breaks a real cluster at random, for a long time and under load, and holds
// apivip to its promises throughout. It needs root.
//
//	go run ./test/soak [-seed N] [-duration DURATION] [-logs DIR]
//
// It goes in rounds. Each strikes up to three faults, lets them stand, and mends
// them. The seed fixes the faults, their victims and their order; how many rounds
// fit, and what the cluster makes of them, is up to the machine.
//
//	recovery.go   clients recover within a bound while a healthy backend is reachable
//	resets.go     no socket on a healthy backend is reset
//	memory.go     last-known-good is never lost
//	resources.go  an agent that is never restarted does not grow
//
// No check asks an agent what is healthy. That comes from the ledger of what the
// soak did, and from a baseline prober that reads from each apiserver directly. A broken
// promise is noted, and the run goes on.
package main

import (
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/outage"
)

const (
	// As long as the lab's addresses last.
	longestRun = 8 * time.Hour
)

type soak struct {
	*outage.Cluster
	baseline *baselineProber
	score    *score
	watch    *watch
}

func main() {
	seed := flag.Uint64("seed", 1, "chooses the faults")
	duration := flag.Duration("duration", 30*time.Minute, fmt.Sprint("no round starts later than this; at most ", longestRun))
	logs := flag.String("logs", "", "a directory to keep every log in")
	flag.Parse()
	if flag.NArg() > 0 || *duration <= 0 || *duration > longestRun {
		flag.Usage()
		os.Exit(2)
	}
	lab.SetWaitLimit(outage.WaitLimit)
	lab.Main(func(t lab.T) {
		l := lab.New(t)
		if *logs != "" {
			t.Cleanup(func() {
				if err := l.SaveLogs(*logs); err != nil {
					t.Errorf("keep the logs: %v", err)
				}
			})
		}
		run(t, l, *seed, *duration)
	})
}

func run(t lab.T, l *lab.Lab, seed uint64, duration time.Duration) {
	s := &soak{Cluster: startCluster(t, l, seed), score: newScore(t, seed)}
	s.baseline = startBaselineProber(t, s.Cluster)
	s.watch = startWatch(s)
	defer s.score.summarise()
	for _, w := range s.Workers {
		s.startLoad(w)
	}
	s.rest()
	first := s.measure()
	s.score.measured(first)

	for deck, began := (&outage.Deck{Size: len(kinds)}), time.Now(); time.Since(began) < duration; {
		round := s.deal(deck)
		s.play(round)
		// An agent that has yet to hear of a new server is not at fault for not using it.
		if s.Random.IntN(4) == 0 || round[0].Needs == outage.WholeEtcd {
			s.rest()
			s.score.measured(s.measure())
		}
	}

	s.steady().Configure(outage.BaseConfig)
	s.rest()
	s.checkFlat(first)
	s.watch.stop()
	s.score.checkCoverage()
}
