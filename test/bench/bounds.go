package main

import (
	"fmt"
	"math"
)

// bound is a target for the ratio of one path's figure to another's.
type bound struct {
	measure  measure
	of, base *path
	side     side
	limit    float64
}

type side string

const (
	atMost  side = "at most"
	atLeast side = "at least"
)

// verdict is sure only where the ratio is further from the limit than the noise.
func (b bound) verdict(got ratio) string {
	room := b.limit - got.median
	if b.side == atLeast {
		room = -room
	}
	switch {
	case room >= got.margin:
		return "met"
	case -room > got.margin:
		return "MISSED"
	}
	return "within the noise"
}

// boundsReport takes two paths that are the same. What differs between them is
// noise too, even if it stayed through all batches.
func boundsReport(direct, again *path, bounds ...bound) string {
	rows := [][]string{{"figure", "target", "ratio ± noise", "verdict"}}
	for _, b := range bounds {
		got := b.measure.ratio(b.of, b.base)
		got.margin = max(got.margin, got.median*math.Abs(b.measure.ratio(again, direct).median-1))
		claim := fmt.Sprintf("%s: %s %.2f of %s", b.of.name, b.side, b.limit, b.base.name)
		rows = append(rows, []string{b.measure.title, claim, got.String(), b.verdict(got)})
	}
	return table(rows)
}
