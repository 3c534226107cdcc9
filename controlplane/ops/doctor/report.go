package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/model/problem"
	"github.com/apivip/apivip/controlplane/ops/phrase"
)

// Report is the document behind `apivip doctor -o json`. Users' programs depend on
// its fields, so fields may be added but not changed. The text is for people: it may
// change, and it is safe to print on a terminal.
type Report struct {
	Version  string    `json:"version"`
	Node     string    `json:"node"`
	Result   Level     `json:"result"` // the worst of the checks'
	Checks   []Check   `json:"checks"` // all of them, always
	Findings []Finding `json:"findings"`
}

// Check is one thing that was looked at.
type Check struct {
	Name    string `json:"name"`
	Result  Level  `json:"result"`  // never Note
	Summary string `json:"summary"` // what was seen, or why nothing could be
}

// Finding is something to fix, or to know.
type Finding struct {
	Check   string `json:"check"`
	Code    string `json:"code"`
	Level   Level  `json:"level"`             // Note, Warning or Error
	Subject string `json:"subject,omitempty"` // tells findings of one code apart
	Message string `json:"message"`
	Remedy  string `json:"remedy"`
}

// Level says how much something matters.
type Level = problem.Level

// The levels.
const (
	Note            = problem.Note
	OK        Level = "ok"
	Unchecked Level = "unchecked" // it could not be found out, or not all of it
	Warning         = problem.Warning
	Error           = problem.Error
)

func rank(l Level) int { return slices.Index([]Level{Note, OK, Unchecked, Warning, Error}, l) }

func worse(a, b Level) Level {
	if rank(b) > rank(a) {
		return b
	}
	return a
}

// checkResult collects one check's summary and findings.
type checkResult struct {
	Check
	findings []Finding
}

// say adds to the summary.
func (r *checkResult) say(format string, args ...any) {
	if r.Summary != "" {
		r.Summary += "; "
	}
	r.Summary += oneLine(fmt.Sprintf(format, args...))
}

// skip says why the check, or a part of it, could not be made.
func (r *checkResult) skip(format string, args ...any) {
	r.Result = worse(r.Result, Unchecked)
	r.say(format, args...)
}

func (r *checkResult) find(p problem.Problem, message string) {
	r.Result = worse(r.Result, p.Level)
	r.findings = append(r.findings, Finding{
		Check: r.Name, Code: oneLine(p.Code), Level: p.Level,
		Subject: oneLine(p.Subject), Message: oneLine(message), Remedy: oneLine(p.Remedy),
	})
}

// oneLine makes text safe to print on one line. It may come from the cluster or from a process.
func oneLine(text string) string { return status.Printable(strings.ReplaceAll(text, "\n", "; ")) }

// some names the first few of a list.
func some[T any](items []T) string { return phrase.List(items, 5) }
