package main

import (
	"math"
	"slices"
)

// summary describes a figure over several rounds.
type summary struct {
	median float64
	spread float64 // half the interquartile range, as a share of the median
}

func summarize[Round any](rounds []Round, figure func(Round) float64) summary {
	var values []float64
	for _, round := range rounds {
		values = append(values, figure(round))
	}
	median := quantile(values, 0.5)
	return summary{median, (quantile(values, 0.75) - quantile(values, 0.25)) / 2 / median}
}

// quantile interpolates between the two nearest values.
func quantile[V ~int64 | ~float64](values []V, q float64) V {
	sorted := slices.Sorted(slices.Values(values))
	place := q * float64(len(sorted)-1)
	below, above := sorted[int(place)], sorted[int(math.Ceil(place))]
	return below + V(float64(above-below)*(place-math.Floor(place)))
}
