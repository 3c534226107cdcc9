package main

import (
	"fmt"
	"math"
	"time"

	"github.com/apivip/apivip/test/lab"
)

// leeway is how much longer a gap may be with apivip.
const leeway = time.Second

// evidence is what the clients of one round saw.
type evidence struct {
	from, until time.Time
	traces      []trace
	// ours reports whether a server, named by its certificate, belongs to the cluster.
	ours func(server string) bool
	// broken reports whether a fault had given the worker good reason to leave a server by then.
	broken func(server string, by time.Time) bool
}

// A measure is one thing that is compared.
type measure string

const (
	readGap        measure = "the longest gap in reads"
	writeGap       measure = "the longest gap in writes"
	failures       measure = "failed requests"
	foreignAnswers measure = "answers from another cluster"
)

// A finding is one way in which apivip's side was worse.
type finding struct {
	group   group
	measure measure
	figures string
}

func (f finding) String() string { return fmt.Sprintf("%s, %s: %s", f.group, f.measure, f.figures) }

// An experience is what one group of one side got.
type experience struct {
	succeeded, failed int
	cutWrites         int // of the failed, the writes that were in flight on a broken server when their connection ended
	foreign           int
	readGap, writeGap time.Duration
}

func groups() (all []group) {
	for _, by := range routes {
		all = append(all, group{by, true}, group{by, false})
	}
	return all
}

// complete is an error if some group has no success to compare, as every group works before the first fault.
func (e evidence) complete() error {
	for _, g := range groups() {
		if e.experienceOf(withApivip, g).succeeded+e.experienceOf(without, g).succeeded == 0 {
			return fmt.Errorf("no request of the %s succeeded on either side", g)
		}
	}
	return nil
}

// judge compares each group by itself, or kube-proxy's long gaps would hide all that happens at the balancer's address.
func (e evidence) judge() (findings []finding) {
	for _, g := range groups() {
		ours, theirs := e.experienceOf(withApivip, g), e.experienceOf(without, g)
		found := func(m measure, format string, args ...any) {
			findings = append(findings, finding{g, m, fmt.Sprintf(format, args...)})
		}
		if ours.foreign > 0 {
			found(foreignAnswers, "%d", ours.foreign)
		}
		if ours.readGap > theirs.readGap+leeway {
			found(readGap, "%.1f s with apivip, %.1f s without", ours.readGap.Seconds(), theirs.readGap.Seconds())
		}
		if ours.writeGap > theirs.writeGap+leeway {
			found(writeGap, "%.1f s with apivip, %.1f s without", ours.writeGap.Seconds(), theirs.writeGap.Seconds())
		}
		if allowed := theirs.failed + luck(theirs.failed-theirs.cutWrites) + ours.cutWrites; ours.failed > allowed {
			found(failures, "%d with apivip, %d without, %d allowed", ours.failed, theirs.failed, allowed)
		}
	}
	return findings
}

// luck is by how much chance may raise a count of failures. Where requests fail at random, two
// equal sides differ by less than this 29 times in 30. It is zero if the twin had no failure.
func luck(failures int) int { return int(3 * math.Sqrt(float64(failures))) }

func (e evidence) experienceOf(s side, g group) (x experience) {
	for _, t := range e.traces {
		if t.side != s || t.group != g {
			continue
		}
		x.readGap, x.writeGap = max(x.readGap, e.longestGap(t, false).length()), max(x.writeGap, e.longestGap(t, true).length())
		for _, r := range t.requests {
			if r.Answered && !e.ours(r.Server) {
				x.foreign++
			}
			switch {
			case r.Error == "":
				x.succeeded++
			case e.isCutWrite(r):
				x.cutWrites++
				x.failed++
			default:
				x.failed++
			}
		}
	}
	return x
}

// isCutWrite reports whether a failure is the price of leaving a broken server. client-go repeats a
// GET whose connection ends, but not a write, which may have been applied.
func (e evidence) isCutWrite(r lab.Request) bool {
	return r.Write && r.Server != "" && !r.Answered && !r.TimedOut && e.broken(r.Server, r.Ended)
}

// A gap is a period in which a client waited for a success.
type gap struct{ from, until time.Time }

func (g gap) length() time.Duration { return g.until.Sub(g.from) }

// longestGap is that of a client's writes, or else of its reads. An old client's gaps lie between
// its successes. A new client's gap is its request. If that fails, it counts as the whole
// timeout, or else a quick failure would beat a slow success.
func (e evidence) longestGap(t trace, writes bool) (longest gap) {
	consider := func(g gap) {
		if g.length() > longest.length() {
			longest = g
		}
	}
	last := e.from
	for _, r := range t.requests {
		switch {
		case r.Write != writes:
		case t.group.old && r.Error == "":
			consider(gap{last, r.Ended})
			last = r.Ended
		case t.group.old:
		case r.Error == "" || e.isCutWrite(r):
			consider(gap{r.Began, r.Ended})
		default:
			consider(gap{r.Began, r.Began.Add(requestTimeout)})
		}
	}
	if t.group.old {
		consider(gap{last, e.until})
	}
	return longest
}
