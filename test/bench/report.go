package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// contendersTable has a row for each contender.
func contendersTable(cell func(contender, column) string, more ...column) string {
	columns := append([]column{longestGap, notRecovered, failedGets, failedWrites, redials, relists}, more...)
	titles := []string{""}
	for _, col := range columns {
		titles = append(titles, col.title)
	}
	rows := [][]string{titles}
	for c := range contenders {
		cells := []string{"  " + c.String()}
		for _, col := range columns {
			cells = append(cells, cell(c, col))
		}
		rows = append(rows, cells)
	}
	return table(rows)
}

func (r run) report() string {
	var text strings.Builder
	text.WriteString(contendersTable(func(c contender, col column) string { return col.read(r.seen[c]).in(col.unit) }))
	fmt.Fprintf(&text, "  Sockets that apivip reset: %d.", r.socketsReset)
	if r.lastReset.value > 0 {
		fmt.Fprintf(&text, " From the fault to the last stuck socket's reset: %s.", r.lastReset.in(milliseconds))
	}
	for _, e := range r.evictions {
		fmt.Fprintf(&text, "\n  It evicted %s (%s): %s", e.Backend, e.Force, e.Reason)
	}
	text.WriteString(r.seen[apivip].problems())
	fmt.Fprintf(&text, "\n  Before the fault, %.0f GETs a second took %.2f CPUs on the control plane and %.2f on the workers.",
		r.getsPerSecond, r.busy.controlPlane, r.busy.workers)
	return text.String()
}

// problems starts a line for each error.
func (o outcome) problems() string {
	var text strings.Builder
	for _, problem := range slices.Sorted(maps.Keys(o.Errors)) {
		fmt.Fprintf(&text, "\n  Its clients saw, %d times: %s", o.Errors[problem], problem)
	}
	return text.String()
}

func (s series) report() string {
	var text strings.Builder
	watched := s.fault.watched()
	fmt.Fprintf(&text, "%s, in a window of %v from the fault\n", s.fault.title, watched)
	text.WriteString(contendersTable(func(c contender, col column) string { return s.of(c, col).in(col.unit) }))
	fmt.Fprintf(&text, "  Sockets that apivip reset: %s.", s.socketsReset().in(number))
	if s.fault.strands {
		fmt.Fprintf(&text, " From the fault to the last stuck socket's reset: %s.", s.lastReset().in(milliseconds))
	}
	for c := range contenders {
		recovered := slices.DeleteFunc(slices.Clone(s.runs), func(r run) bool { return r.seen[c].stuck > 0 })
		if stuck := len(s.runs) - len(recovered); stuck > 0 {
			fmt.Fprintf(&text, "\n  %s: in %d of %d runs a client had not recovered when the %v ended.", c, stuck, len(s.runs), watched)
		}
	}
	return text.String()
}

func targetsReport(all []series) string {
	rows := [][]string{{"fault", "target", "apivip, median / worst", "limit", "verdict"}}
	for _, s := range all {
		for _, target := range s.fault.targets {
			c := target(s)
			rows = append(rows, []string{s.fault.title, c.claim, c.got.in(c.unit), c.limit.in(c.unit), c.verdict()})
		}
	}
	return table(rows)
}
