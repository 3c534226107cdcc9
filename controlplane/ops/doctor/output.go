package doctor

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/ops/phrase"
)

// width is where a finding's text is folded.
const width = 100

// WriteJSON writes the report for a program.
func (r Report) WriteJSON(w io.Writer) error { return status.WriteJSON(w, r, "  ") }

// WriteTable writes the report for a person: a line for each check, the findings
// with the most serious first, and the outcome.
func (r Report) WriteTable(w io.Writer) error {
	var out strings.Builder
	fmt.Fprintf(&out, "apivip %s on %s\n\n", r.Version, oneLine(r.Node))
	for _, check := range r.Checks {
		fmt.Fprintf(&out, "%-9s  %-12s  %s\n", label(check.Result), check.Name, check.Summary)
	}
	gravest := slices.SortedStableFunc(slices.Values(r.Findings), func(a, b Finding) int { return rank(b.Level) - rank(a.Level) })
	for _, f := range gravest {
		fmt.Fprintf(&out, "\n%s %s\n", label(f.Level), f.Code)
		out.WriteString(fold(f.Message) + fold("Remedy: "+f.Remedy))
	}
	fmt.Fprintf(&out, "\n%s\n", r.outcome())
	_, err := io.WriteString(w, out.String())
	return err
}

// label makes trouble stand out without colour.
func label(l Level) string {
	if l == Warning || l == Error {
		return strings.ToUpper(string(l))
	}
	return string(l)
}

func (r Report) outcome() string {
	counts := map[Level]int{}
	for _, f := range r.Findings {
		counts[f.Level]++
	}
	for _, check := range r.Checks {
		if check.Result == Unchecked {
			counts[Unchecked]++
		}
	}
	text := "No problem found."
	if counts[Error]+counts[Warning] > 0 {
		text = fmt.Sprintf("%s, %s.", phrase.Count(counts[Error], "error"), phrase.Count(counts[Warning], "warning"))
	}
	if counts[Unchecked] > 0 {
		text += fmt.Sprintf(" %s could not be made.", phrase.Count(counts[Unchecked], "check"))
	}
	return text
}

// fold indents text and breaks it at spaces, but never inside a `command`.
func fold(text string) string {
	var lines, line, word string
	for part := range strings.FieldsSeq(text) {
		word += " " + part
		if strings.Count(word, "`")%2 == 1 {
			continue
		}
		if line != "" && len(line)+len(word) >= width {
			lines, line = lines+" "+line+"\n", ""
		}
		line, word = line+word, ""
	}
	return lines + " " + line + word + "\n"
}
