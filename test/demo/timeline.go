package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/apivip/apivip/test/lab"
)

const (
	rowEvery = time.Second
	maxRows  = 60 // while waiting for something
)

// timeline prints a row a second, with the sides next to each other.
type timeline struct {
	t       lab.T
	servers []*lab.Server
	sides   []*side

	began, lastRow time.Time
}

// open begins an act, which has figures of its own.
func (line *timeline) open(title string) {
	line.t.Logf("\n%s\n", title)
	line.print("", func(s *side) string { return s.title(line.servers) })
	line.print("time", func(s *side) string { return s.header(line.servers) })
	for _, s := range line.sides {
		s.reset()
	}
	line.lastRow = time.Now()
}

// close sums up an act.
func (line *timeline) close() {
	line.t.Logf("")
	for _, s := range line.sides {
		seen := s.clients.Stats()
		line.t.Logf("      %-14s longest gap %.1f s, %d of %d GETs failed",
			s.name+":", seen.LongestGap.Seconds(), seen.FailedGets, seen.Gets+seen.FailedGets)
		for problem, count := range seen.Errors {
			line.t.Logf("        %d times: %s", count, problem)
		}
	}
}

func (line *timeline) announce(event string) { line.t.Logf("      ── %s", event) }

func (line *timeline) follow(period time.Duration) {
	for range period / rowEvery {
		line.nextRow()
	}
}

func (line *timeline) followUntil(check func() error) {
	var err error
	for range maxRows {
		err = check()
		line.nextRow()
		if err == nil {
			return
		}
	}
	line.t.Fatalf("after %v: %v", maxRows*rowEvery, err)
}

func (line *timeline) nextRow() {
	time.Sleep(time.Until(line.lastRow.Add(rowEvery)))
	line.lastRow = time.Now()
	line.print(fmt.Sprintf("%.0fs", time.Since(line.began).Seconds()), func(s *side) string { return s.row(line.servers) })
}

func (line *timeline) print(clock string, part func(*side) string) {
	var parts []string
	for _, s := range line.sides {
		parts = append(parts, part(s))
	}
	line.t.Logf("%4s  %s", clock, strings.TrimRight(strings.Join(parts, "  │  "), " "))
}
