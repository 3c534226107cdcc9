package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// With fewer, even the least and the greatest do not hold the median 95 times in 100.
const fewestBatches = 6

// measure is a figure that every path has.
type measure struct {
	title string
	task  task
	unit  unit
	read  func(reading) float64
}

func timeTaken(r reading) float64 { return r.took.Seconds() }

func (m measure) of(p *path) summary {
	var all []reading
	for _, b := range p.batches {
		all = append(all, b[m.task]...)
	}
	return summarize(all, m.read)
}

// ratio is one path's figure over another's.
type ratio struct {
	median float64
	margin float64 // the 95% confidence interval is within this of the median
}

func (r ratio) String() string { return fmt.Sprintf("%.3f× ±%.3f", r.median, r.margin) }

// ratio pairs the turns of each round. Only batches are independent of each
// other, so the margin comes from the ranks of their medians.
func (m measure) ratio(p, base *path) ratio {
	var medians []float64
	for i, b := range p.batches {
		var pairs []float64
		for round, turn := range b[m.task] {
			pairs = append(pairs, m.read(turn)/m.read(base.batches[i][m.task][round]))
		}
		medians = append(medians, quantile(pairs, 0.5))
	}
	slices.Sort(medians)
	n, median := float64(len(medians)), quantile(medians, 0.5)
	rank := max(1, int(math.Round(n/2-0.98*math.Sqrt(n))))
	return ratio{median, max(median-medians[rank-1], medians[len(medians)-rank]-median)}
}

// pathsReport compares each path with the first.
func pathsReport(paths []*path, measures ...measure) string {
	var counts []string
	titles, batches := []string{""}, paths[0].batches
	for _, m := range measures {
		titles, counts = append(titles, m.title, ""), append(counts, strconv.Itoa(len(batches)*len(batches[0][m.task])))
	}
	rows := [][]string{titles}
	for _, p := range paths {
		cells := []string{p.name}
		for _, m := range measures {
			figure, against := m.of(p), ""
			if p != paths[0] {
				against = m.ratio(p, paths[0]).String()
			}
			cells = append(cells, m.unit(figure.median)+" ±"+percent(figure.spread), against)
		}
		rows = append(rows, cells)
	}
	return fmt.Sprintf("Medians of %s rounds in %d batches, ± half the interquartile range.\n", strings.Join(counts, ", "), len(batches)) +
		fmt.Sprintf("Then the median ratio to %s in the same round, ± its 95%% confidence interval.\n\n", paths[0].name) +
		table(rows)
}
