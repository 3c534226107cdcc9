package main

import "slices"

// A verdict is how a round ended.
type verdict int

const (
	passed    verdict = iota
	conceded          // it was worse only in a way that a concession covers
	worseOnce         // and not in the same way when it was played again
	undecided         // it was worse only while the machine was overloaded
	failed
)

const mostPlays = 3

// An outcome is what one play of a round showed.
type outcome struct {
	findings   []finding
	conceded   bool // a concession covers the findings
	overloaded bool
}

// decide plays a round until luck cannot explain its outcome. No luck explains an answer from another cluster.
func decide(play func(number int) outcome) verdict {
	var before []finding // of a play that counted
	for n := 1; n <= mostPlays; n++ {
		now := play(n)
		switch {
		case slices.ContainsFunc(now.findings, func(f finding) bool { return f.measure == foreignAnswers }):
			return failed
		case len(now.findings) == 0 && before == nil:
			return passed
		case now.conceded && before == nil:
			return conceded
		case len(now.findings) == 0 || now.conceded:
			return worseOnce
		case now.overloaded:
		case before == nil:
			before = now.findings
		case recurs(before, now.findings):
			return failed
		default:
			return worseOnce
		}
	}
	return undecided
}

// recurs reports whether two plays of a round were worse in the same way.
func recurs(first, second []finding) bool {
	return slices.ContainsFunc(first, func(a finding) bool {
		return slices.ContainsFunc(second, func(b finding) bool { return a.group == b.group && a.measure == b.measure })
	})
}
