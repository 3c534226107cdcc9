// Package phrase words the numbers and lists in the commands' messages.
package phrase

import (
	"fmt"
	"strings"
)

// Count returns a number with its noun, such as "1 node" or "2 nodes".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// List names the first few items, and counts the rest.
func List[T any](items []T, shown int) string {
	var names []string
	for _, item := range items[:min(len(items), shown)] {
		names = append(names, fmt.Sprint(item))
	}
	if len(items) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), len(items)-shown)
	}
	return strings.Join(names, ", ")
}
