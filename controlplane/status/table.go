package status

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/util/duration"
)

// WriteTable writes the report for a person, with ages as of now.
func (r Report) WriteTable(w io.Writer, now time.Time) error {
	t := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	row := func(cells ...string) {
		for i := range cells {
			cells[i] = Printable(cells[i])
		}
		_, _ = io.WriteString(t, strings.Join(cells, "\t")+"\n") // Flush tells of errors
	}

	readiness := "ready"
	if !r.Ready {
		readiness = "not ready: " + r.Reason
	}
	row(fmt.Sprintf("apivip %s on %s, mode %s, %s", r.Version, r.Node, r.Mode, readiness))

	row()
	row("BACKEND", "NODE", "STATE", "FOR", "CONNS", "SOURCES", "REASON")
	for _, b := range r.Backends {
		row(b.Address.String(), cmp.Or(b.Node, "-"), string(b.State), age(b.Since, now),
			strconv.Itoa(b.Connections), join(b.Sources), b.Reason)
	}

	row()
	row("VIP", "KIND", "FOR THE NODE", "FOR PODS")
	for _, vip := range r.VIPs {
		pods := join(vip.PodBackends)
		if len(vip.PodBackends) > 0 && pods == join(vip.Backends) {
			pods = "the same"
		}
		row(vip.Address.String(), string(vip.Kind), join(vip.Backends), pods)
	}

	if len(r.Evictions) > 0 {
		row()
		row("EVICTED", "AGO", "FORCE", "SOCKETS", "PROCESSES", "EVIDENCE")
	}
	for _, e := range r.Evictions {
		sockets := strconv.Itoa(e.Sockets)
		if e.DryRun {
			sockets = "dry run"
		}
		processes := join(e.Processes[:min(len(e.Processes), 3)])
		if len(e.Processes) > 3 {
			processes += ",..."
		}
		row(e.Backend.String(), age(e.Time, now), string(e.Force), sockets, processes, fmt.Sprintf("%s (witness: %s)", e.Reason, e.Witness))
	}

	for _, warning := range r.Warnings {
		row()
		row(fmt.Sprintf("Warning (%s): %s", warning.Code, warning.Message))
		row("  Remedy: " + warning.Remedy)
	}
	return t.Flush()
}

// Printable escapes whatever a terminal would act on and not show. Names and
// reasons come from the cluster, and from any process that dials.
func Printable(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return safe.String()
}

func age(since, now time.Time) string {
	if since.IsZero() {
		return "-"
	}
	return duration.HumanDuration(now.Sub(since))
}

func join[T any](items []T) string {
	var texts []string
	for _, item := range items {
		texts = append(texts, fmt.Sprint(item))
	}
	return cmp.Or(strings.Join(texts, ","), "-")
}
