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
	"math/rand/v2"
	"os"
	"sync"
	"time"

	"github.com/apivip/apivip/test/lab"
)

const (
	// As long as the lab's addresses last.
	longestRun = 8 * time.Hour
	// For etcd and the apiservers, whose speed is not being tested.
	waitLimit = 5 * time.Minute
)

type soak struct {
	*cluster
	random   *rand.Rand // for the goroutine of the rounds alone
	ledger   *ledger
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
	lab.SetWaitLimit(waitLimit)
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
	s := &soak{cluster: startCluster(t, l), random: rand.New(rand.NewPCG(seed, 0)), ledger: new(ledger), score: newScore(t, seed)}
	s.baseline = startBaselineProber(t, s.cluster)
	s.watch = startWatch(s)
	defer s.score.summarise()
	for _, w := range s.workers {
		s.startLoad(w)
	}
	s.rest()
	first := s.measure()
	s.score.measured(first)

	for deck, began := new(deck), time.Now(); time.Since(began) < duration; {
		round := deck.deal(s)
		s.play(round)
		// An agent that has yet to hear of a new server is not at fault for not using it.
		if s.random.IntN(4) == 0 || round[0].changesMembers {
			s.rest()
			s.score.measured(s.measure())
		}
	}

	s.steady().configure(baseConfig)
	s.rest()
	s.checkFlat(first)
	s.watch.stop()
	s.score.checkCoverage()
}

// await is lab.Eventually for what may fail without ending the run.
func await(within time.Duration, check func() error) error {
	for deadline := time.Now().Add(within); ; time.Sleep(250 * time.Millisecond) {
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

// repeat calls f at intervals, on a goroutine of its own, until stop or the end of t.
func repeat(t lab.T, interval time.Duration, f func()) (stop func()) {
	quit, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		for ticks := time.Tick(interval); ; {
			select {
			case <-quit:
				return
			case <-ticks:
				f()
			}
		}
	}()
	stop = sync.OnceFunc(func() {
		close(quit)
		<-done
	})
	t.Cleanup(stop)
	return stop
}
