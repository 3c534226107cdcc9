package main

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/apivip/apivip/test/lab"
)

// print gives a round a line of figures for each side. A round that was worse also gets its findings and its timeline.
func (s *stage) print(e evidence, findings []finding, pressure float64) {
	lines := []string{fmt.Sprintf("  the longest gaps in reads and writes over %.0f s, with %.1f runnable threads for each core:", e.until.Sub(e.from).Seconds(), pressure)}
	for side := range sides {
		line := fmt.Sprintf("  %-12s", side)
		for _, g := range groups() {
			x := e.experienceOf(side, g)
			line += fmt.Sprintf(" | %s: %4.1f s, %4.1f s, %2d failed", g.short(), x.readGap.Seconds(), x.writeGap.Seconds(), x.failed)
		}
		lines = append(lines, line)
	}
	for _, f := range findings {
		lines = append(lines, "  WORSE for "+f.String())
	}
	if len(findings) > 0 || s.options.timelines {
		for _, note := range s.timeline(e) {
			lines = append(lines, fmt.Sprintf("    %6.2f s  %.230s", note.At.Sub(e.from).Seconds(), note.Text))
		}
	}
	s.T.Logf("%s", strings.Join(lines, "\n"))
}

func (g group) short() string {
	age, _, _ := strings.Cut(g.String(), " ")
	return age + strings.TrimPrefix(string(g.route), "the")
}

// timeline merges what was done, what the agents and the balancer logged, and what the clients suffered.
func (s *stage) timeline(e evidence) []lab.Note {
	notes := slices.Concat(s.Journal(), e.suffering(), logNotes(s.front, "haproxy"), logNotes(s.worker.Machine, "apivip"))
	for _, server := range s.Servers() {
		notes = append(notes, slices.DeleteFunc(logNotes(server.Machine, "apivip"), func(n lab.Note) bool {
			return !strings.Contains(n.Text, "heartbeat changed") && !strings.Contains(n.Text, "heartbeat-unwritten") && !strings.Contains(n.Text, "etcd failover") // the worker does not hear the rest
		})...)
	}
	notes = slices.DeleteFunc(notes, func(n lab.Note) bool { return n.At.Before(e.from) || n.At.After(e.until) })
	slices.SortStableFunc(notes, func(a, b lab.Note) int { return a.At.Compare(b.At) })
	return notes
}

var logLine = regexp.MustCompile(`(?m)^(?:time=)?(\d{4}-\d\d-\d\dT\S+) (?:level=\w+ )?(?:msg=)?(.*)$`)

func logNotes(m *lab.Machine, program string) (notes []lab.Note) {
	for _, match := range logLine.FindAllStringSubmatch(m.Logs(program), -1) {
		if at, err := time.Parse(time.RFC3339Nano, match[1]); err == nil {
			notes = append(notes, lab.Note{At: at, Text: fmt.Sprintf("%s on %s: %s", program, m, match[2])})
		}
	}
	return notes
}

// These parts of an error differ from one request to the next.
var particulars = regexp.MustCompile(`^\w+ "https://[^"]*": |\S+:\d+->`)

// suffering has a note for each long gap, and one for each group's failures of one kind.
func (e evidence) suffering() (notes []lab.Note) {
	type kindOfFailure struct {
		side          side
		group         group
		server, cause string
	}
	failed := map[kindOfFailure][]lab.Request{}
	for _, t := range e.traces {
		for _, r := range t.requests {
			k := kindOfFailure{t.side, t.group, cmp.Or(r.Server, "no connection"), particulars.ReplaceAllString(r.Error, "")}
			switch {
			case r.Answered && !e.ours(r.Server):
				k.cause = "an answer from another cluster"
			case r.Error == "" && !t.group.old && r.Ended.Sub(r.Began) > leeway:
				k.cause = "a success that took over a second"
			case r.Error == "":
				continue
			}
			failed[k] = append(failed[k], r)
		}
		for what, writes := range map[string]bool{"read": false, "write": true} {
			if g := e.longestGap(t, writes); t.group.old && g.length() > leeway {
				notes = append(notes, lab.Note{At: g.from, Text: fmt.Sprintf("%s, one of the %s: no %s for %.1f s, %s", t.side, t.group, what, g.length().Seconds(), t.moveIn(g))})
			}
		}
	}
	for k, requests := range failed {
		slices.SortFunc(requests, func(a, b lab.Request) int { return a.Began.Compare(b.Began) })
		notes = append(notes, lab.Note{At: requests[0].Began, Text: fmt.Sprintf("%s, %s: %d begun until %.2f s (%s): %s",
			k.side, k.group, len(requests), requests[len(requests)-1].Began.Sub(e.from).Seconds(), k.server, k.cause)})
	}
	return notes
}

// moveIn says which servers answered the client before and after a gap.
func (t trace) moveIn(g gap) string {
	before, after := "none", "none"
	for _, r := range t.requests {
		switch {
		case r.Ended.Equal(g.from):
			before = r.Server
		case r.Ended.Equal(g.until):
			after = r.Server
		}
	}
	return "from " + before + " to " + after
}
