// Twin looks for a fault in which a plain load balancer does better than apivip. It needs root.
//
//	go run ./test/twin [-seed N] [-duration DURATION] [-rounds N] [-faults A,B] [-released]
//
// One node has apivip with its defaults, and its twin has none. Both have kube-proxy, and both
// dial the same HAProxy, which checks /readyz. The same clients run on each. A round strikes
// no fault, one or two, mends them, and compares what the clients got.
//
//	catalogue.go    the faults, and which of them are stand-ins; -list prints them
//	clients.go      the clients
//	judge.go        what counts as worse
//	concessions.go  where the balancer is known to do better
//	verdict.go      when a round fails
//
// Each round has new nodes, agents and clients, and a seed of its own. So a round can be replayed
// alone, and a failed round prints the command. Luck decides some comparisons, as when packets
// are lost at random. A round therefore fails only if it is worse in the same way when it is
// played again. A play in which the real machine was overloaded is not held against apivip.
//
// Both nodes use one control plane, which has apivip's agents. Whatever those agents do to an
// apiserver, for good or ill, reaches both nodes, and so it is not judged here.
package main

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/apivip/apivip/test/lab"
)

// As long as the lab's addresses last.
const longestRun = 8 * time.Hour

type options struct {
	seed      uint64
	duration  time.Duration
	rounds    int
	faults    [][]kind // of each round in turn; none means that they are drawn
	failover  failoverChoice
	released  bool
	timelines bool
	logs      string
}

func main() {
	var o options
	flag.Uint64Var(&o.seed, "seed", 1, "chooses the faults; it is also the seed of the first round, and each later round adds one")
	flag.DurationVar(&o.duration, "duration", 30*time.Minute, fmt.Sprint("no round starts later than this; at most ", longestRun))
	flag.IntVar(&o.rounds, "rounds", 0, "the most rounds to play; by default one for each -faults, or as many as fit")
	flag.Func("faults", "the faults of a round, such as dead-webhook,member-removed, or none; repeat it for more rounds", func(names string) error {
		kinds, err := parseKinds(names)
		o.faults = append(o.faults, kinds)
		return err
	})
	flag.Var(&o.failover, "etcd-failover", "on or off; by default it is off in a third of the rounds")
	flag.BoolVar(&o.released, "released", false, "run the last release, and not the checkout")
	flag.BoolVar(&o.timelines, "timelines", false, "print the timeline of every round, and not only of those that are worse")
	flag.StringVar(&o.logs, "logs", "", "a directory to keep every log in")
	list := flag.Bool("list", false, "list the faults")
	flag.Parse()
	if flag.NArg() > 0 || o.duration <= 0 || o.duration > longestRun || o.rounds < 0 {
		flag.Usage()
		os.Exit(2)
	}
	if *list {
		for _, k := range catalogue {
			fmt.Printf("%-24s%s\n", k.name, k.about)
		}
		return
	}
	if o.rounds == 0 {
		o.rounds = len(o.faults)
	}
	lab.Main(func(t lab.T) { run(t, o) })
}

func run(t lab.T, o options) {
	var score tally
	// This runs after the lab has gone. A lab that knew of the failure would bury the timelines under its logs.
	t.Cleanup(func() { score.report(t) })
	r, dealer := startRig(t, o), newDealer(o)
	score.began = time.Now()
	for n := 1; time.Since(score.began) < o.duration && (o.rounds == 0 || n <= o.rounds); n++ {
		p := dealer.deal(r)
		score.add(p, r.replayCommand(p), r.try(n, p))
	}
}

func (r *rig) try(round int, p plan) verdict {
	v := decide(func(play int) outcome { return r.play(fmt.Sprintf("round %d, play %d", round, play), p) })
	if v > conceded {
		word := map[verdict]string{worseOnce: "It was worse only once", undecided: "The machine was too busy to decide it", failed: "FAILED"}[v]
		r.T.Logf("  %s. To replay it: %s", word, r.replayCommand(p))
	}
	return v
}

func (r *rig) replayCommand(p plan) string {
	words := []string{"make never-worse", fmt.Sprint("SEED=", p.seed), "FAULTS=" + p.names()}
	if r.options.failover != drawn {
		words = append(words, "ETCD_FAILOVER="+string(r.options.failover))
	}
	if r.options.released {
		words = append(words, "RELEASED=1")
	}
	return strings.Join(words, " ")
}
