package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/ops/drain"
)

const maxNamed = 20

// drainProgress redraws one line on a terminal, and elsewhere prints a line for each change.
func drainProgress(out io.Writer, window time.Duration) (show func(drain.Progress), end func()) {
	describe := func(p drain.Progress) string {
		passed := p.Passed.Truncate(time.Second)
		if !p.Observed {
			return fmt.Sprintf("  %v of %v", min(passed, window), window)
		}
		return fmt.Sprintf("  %v: %s left, waiting for %s", passed, plural(p.Connections(), "connection"), plural(len(p.Unmoved), "node"))
	}
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		const eraseLine = "\r\x1b[K"
		return func(p drain.Progress) { fmt.Fprint(out, eraseLine, describe(p)) }, func() { fmt.Fprint(out, eraseLine) }
	}
	var (
		next time.Duration
		last drain.Progress
	)
	return func(p drain.Progress) {
		if p.Passed >= next || p.Observed != last.Observed || p.Connections() != last.Connections() {
			fmt.Fprintln(out, describe(p))
			next, last = p.Passed+max(time.Second, window/5), p
		}
	}, func() {}
}

func printDrained(out io.Writer, node string, p drain.Progress) {
	node = status.Printable(node)
	switch {
	case !p.Observed:
		fmt.Fprintln(out, node, "is drained: the window is over. This went by time, as no count of its connections was to be had from an agent there.")
	case len(p.Left) == 0:
		fmt.Fprintln(out, node, "is drained: no connection from another machine is left.")
	default:
		fmt.Fprintf(out, "%s is drained. apivip cannot move %s:%s\n", node, plural(p.Connections(), "connection"),
			lines(p.Left, func(s drain.Source) string { return fmt.Sprintf("%d from %s", s.Connections, s.Name) }))
	}
	if p.Strangers {
		fmt.Fprintln(out, "Addresses that are no Node's had the whole window, in case an agent runs there.")
	}
}

func unmovedError(node string, timeout time.Duration, p drain.Progress) error {
	if len(p.Unmoved) == 0 {
		return fmt.Errorf("after %v nothing shows that %s is drained; it goes on draining, so wait again with a longer --timeout", timeout, node)
	}
	return fmt.Errorf("%s is not drained after %v, with %s left. These nodes have not moved their clients:%s\nIt goes on draining. See `apivip status --cluster`",
		node, timeout, plural(p.Connections(), "connection"), lines(p.Unmoved, func(u drain.Unmoved) string { return u.Node + " " + u.Why }))
}

func lines[T any](items []T, describe func(T) string) string {
	var text strings.Builder
	for _, item := range items[:min(len(items), maxNamed)] {
		text.WriteString("\n  " + status.Printable(describe(item)))
	}
	if len(items) > maxNamed {
		fmt.Fprintf(&text, "\n  and %d more", len(items)-maxNamed)
	}
	return text.String()
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
