package main

import (
	"encoding/xml"
	"slices"
	"testing"
)

func TestChartOwnsUpToEveryRunThatDidNotRecover(t *testing.T) {
	quick, slow, stuck := gap{Seconds: 1.2}, gap{Seconds: 3}, gap{Seconds: 12, Stuck: true}
	for want, runs := range map[string][]gap{
		"1.2 s":                  {slow, quick, quick},
		"3.0 s; 1 not recovered": {slow, stuck, quick},
		"2 of 3 not recovered":   {stuck, quick, stuck},
		"not recovered in 12 s":  {stuck, stuck, stuck},
	} {
		var chart struct {
			Texts []string `xml:"text"`
		}
		drawn := drawChart([]faultGaps{{Fault: "this & that", Window: 12, Contenders: []contenderGaps{{apivip.String(), runs}}}})
		if err := xml.Unmarshal(drawn, &chart); err != nil || !slices.Contains(chart.Texts, want) {
			t.Errorf("the chart of %v says %q (%v), and not %q", runs, chart.Texts, err, want)
		}
	}
}
