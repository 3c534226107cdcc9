package main

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

// simulate gives paths of these costs the readings of a machine whose speed
// halves and doubles from round to round, with 1% of noise in each turn.
func simulate(costs ...float64) []*path {
	random := rand.New(rand.NewPCG(1, 2))
	paths := make([]*path, len(costs))
	for i := range paths {
		paths[i] = new(path)
	}
	for i := range 30 {
		for _, p := range paths {
			p.batches = append(p.batches, batch{})
		}
		for range 25 {
			usual := 1e5 * (1 + random.Float64())
			for j, p := range paths {
				took := time.Duration(usual * costs[j] * (1 + 0.01*random.NormFloat64()))
				p.batches[i][bulkTask] = append(p.batches[i][bulkTask], reading{took: took, nodeCPU: took})
			}
		}
	}
	return paths
}

func TestVerdictsThroughDrift(t *testing.T) {
	for name, c := range map[string]struct {
		again, cost float64
		want        string
	}{
		"1% dearer":                        {1, 1.01, "met"},
		"3% dearer":                        {1, 1.03, "MISSED"},
		"at the limit":                     {1, 1.02, "within the noise"},
		"1% dearer, where equals are not":  {1.03, 1.01, "within the noise"},
		"3% dearer, where equals are not":  {0.97, 1.03, "within the noise"},
		"10% dearer, where equals are not": {1.03, 1.1, "MISSED"},
	} {
		paths := simulate(1, c.again, c.cost)
		direct, again, own := paths[0], paths[1], paths[2]
		for _, b := range []bound{{cpuPerGB, own, direct, atMost, 1.02}, {throughput, own, direct, atLeast, 1 / 1.02}} {
			if report := boundsReport(direct, again, b); !strings.HasSuffix(report, c.want+"\n") {
				t.Errorf("%s: want %q, got\n%s", name, c.want, report)
			}
		}
	}
}
