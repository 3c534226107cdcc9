package main

// Paths are compared by turns, since a machine's speed drifts by more than they
// differ. In a round each path does one short task, in random order, and is
// held against the others of that round. One process can be lucky for all its
// life, so the rounds come in batches, each with new meters.

import (
	"flag"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/apivip/apivip/test/lab"
)

// path is one way to the server.
type path struct {
	name  string
	node  *lab.Machine // its own, so that it pays for no other's hooks, rules or conntrack entries
	from  *lab.Host    // the node, or a guest of it
	meter []string     // the arguments

	batches []batch
}

// batch has a reading for each round.
type batch map[task][]reading

type reading struct{ took, nodeCPU time.Duration }

// rounds says how many of each task make a batch.
type rounds map[task]int

func newPath(l *lab.Lab, name, machine string) *path {
	node := l.NewMachine(machine)
	skipTimeWait(&node.Host)
	return &path{name: name, node: node, from: &node.Host}
}

// skipTimeWait keeps connect from slowing down as the ports fill up.
func skipTimeWait(h *lab.Host) { h.Run("sh", "-c", "echo 0 >/proc/sys/net/ipv4/tcp_max_tw_buckets") }

func periodVar(flags *flag.FlagSet, period *time.Duration) {
	boundedVar(flags, period, "time", time.Second, 30*time.Minute, time.ParseDuration, "how long to take turns; four times as long halves the noise")
}

func takeTurns(t lab.T, paths []*path, period time.Duration, plan rounds) {
	t.Logf("Taking turns for %v, or until %d batches are done ...", period, fewestBatches)
	for began, done := time.Now(), 0; done < fewestBatches || time.Since(began) < period; done++ {
		runBatch(t, paths, plan)
	}
}

func runBatch(t lab.T, paths []*path, plan rounds) {
	running, readings := map[*path]lab.Remote{}, map[*path]batch{}
	for _, p := range shuffled(paths) {
		running[p], readings[p] = startMeter(t, p.from, p.meter), batch{}
		defer running[p].Close()
	}
	for _, work := range slices.Sorted(maps.Keys(plan)) {
		for _, p := range shuffled(paths) {
			running[p].Ask(work, new(time.Duration)) // heaps and socket buffers grow in the first turn
		}
		for range plan[work] {
			for _, p := range shuffled(paths) {
				var turn reading
				before := cpuTime(t, p.node)
				running[p].Ask(work, &turn.took)
				turn.nodeCPU = cpuTime(t, p.node) - before
				readings[p][work] = append(readings[p][work], turn)
			}
		}
	}
	for _, p := range paths {
		p.batches = append(p.batches, readings[p])
	}
}

func shuffled(paths []*path) []*path {
	paths = slices.Clone(paths)
	rand.Shuffle(len(paths), func(i, j int) { paths[i], paths[j] = paths[j], paths[i] })
	return paths
}
