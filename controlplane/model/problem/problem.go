// Package problem is the catalogue of everything that apivip reports to an operator: the
// agent's warnings, the doctor's findings, and the reasons why something is not steered.
// Users' programs depend on the codes, so a code never changes. The sentences may.
package problem

import (
	"fmt"
	"strings"
)

// Problem is an entry of the catalogue. Its methods return a copy that is adapted to one case.
type Problem struct {
	Code   string
	Level  Level
	Remedy string // About puts the subject in place of the word NAME
	Clears Clearing
	// Subject tells apart problems that have the same code, such as those of two backends.
	Subject string
}

// Level says how much a problem matters.
type Level string

// The levels.
const (
	Note    Level = "note"    // nothing is wrong
	Warning Level = "warning" // apivip works, but a fault would hurt more than it needs to
	Error   Level = "error"   // apivip does not work, or will not after an install or a reboot
)

// Clearing says when a problem is no longer reported, in words that follow "It is cleared".
type Clearing string

// A problem is reported for as long as its latest check fails. These say when that ends.
const (
	WhenFixed   Clearing = "as soon as the agent sees that the cause is gone"
	WithBackend Clearing = "when the backend is in use again or is forgotten, and after an hour at most"
	AfterAnHour Clearing = "an hour after it last happened"
	OnRestart   Clearing = "when the agent restarts"
	NextRun     Clearing = "when the doctor runs again and the cause is gone"
)

// About returns the problem with a subject.
func (p Problem) About(subject any) Problem {
	p.Subject = fmt.Sprint(subject)
	p.Remedy = strings.ReplaceAll(p.Remedy, "NAME", p.Subject)
	return p
}

// At returns the problem at another level than its usual one.
func (p Problem) At(level Level) Problem {
	p.Level = level
	return p
}

// With returns the problem with a remedy that fits one cause better than the usual remedy.
func (p Problem) With(remedy string) Problem {
	p.Remedy = remedy
	return p
}

// The entries in the order of their definition, for the manual.
var (
	Warnings []Problem
	Findings []Problem
)

func warning(code string, clears Clearing, remedy string) Problem {
	p := Problem{Code: code, Level: Warning, Remedy: remedy, Clears: clears}
	Warnings = append(Warnings, p)
	return p
}

func finding(code string, level Level, remedy string) Problem {
	p := Problem{Code: code, Level: level, Remedy: remedy, Clears: NextRun}
	Findings = append(Findings, p)
	return p
}
