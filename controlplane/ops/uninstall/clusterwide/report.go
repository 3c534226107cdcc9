package clusterwide

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/apivip/apivip/controlplane/ops/phrase"
)

// These keep the report to a screen or two in a cluster of any size.
const (
	maxReasons      = 10
	maxReasonLength = 1000
	maxNames        = 50
)

// failures groups nodes by what went wrong on them.
type failures map[string][]string

// add takes a reason as a node's `apivip uninstall` printed it, and indents its further lines.
func (f failures) add(reason string, nodes ...string) {
	var lines []string
	for line := range strings.Lines(reason) {
		lines = append(lines, strings.TrimSpace(strings.TrimPrefix(line, "apivip:")))
	}
	reason = fmt.Sprintf("%.*s", maxReasonLength, strings.Join(lines, "\n  "))
	f[reason] = append(f[reason], nodes...)
}

// join returns an error with a line for each reason, the commonest first, and then other.
func (f failures) join(other error) error {
	reasons := slices.SortedFunc(maps.Keys(f), func(a, b string) int {
		return cmp.Or(cmp.Compare(len(f[b]), len(f[a])), cmp.Compare(a, b))
	})
	var lines []error
	var rest []string
	for i, reason := range reasons {
		if i < maxReasons {
			lines = append(lines, fmt.Errorf("on %s: %s", listNodes(f[reason]), reason))
		} else {
			rest = append(rest, f[reason]...)
		}
	}
	if len(rest) > 0 {
		lines = append(lines, fmt.Errorf("on %s: other reasons, which `apivip uninstall --dry-run` there may show", listNodes(rest)))
	}
	return errors.Join(append(lines, other)...)
}

func listNodes(nodes []string) string {
	return phrase.List(slices.Sorted(slices.Values(nodes)), maxNames)
}
