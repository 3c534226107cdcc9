package main

import (
	"fmt"
	"strings"
	"text/tabwriter"
)

// table aligns cells in columns.
func table(rows [][]string) string {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	for _, cells := range rows {
		fmt.Fprintln(columns, strings.Join(cells, "\t"))
	}
	_ = columns.Flush() // a Builder cannot fail
	return text.String()
}
