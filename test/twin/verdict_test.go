package main

import "testing"

func TestDecide(t *testing.T) {
	var (
		fine     = outcome{}
		slow     = outcome{findings: []finding{{oldBalancer, readGap, "5 s"}}}
		slower   = outcome{findings: []finding{{newBalancer, failures, "3"}, {oldBalancer, readGap, "9 s"}}}
		unlike   = outcome{findings: []finding{{oldService, readGap, "5 s"}, {oldBalancer, failures, "3"}}}
		starved  = outcome{findings: slow.findings, overloaded: true}
		known    = outcome{findings: slow.findings, conceded: true}
		stranger = outcome{findings: []finding{{newBalancer, foreignAnswers, "1"}}, overloaded: true}
	)
	for name, tc := range map[string]struct {
		plays []outcome
		want  verdict
	}{
		"never worse":                   {[]outcome{fine}, passed},
		"worse in a known way":          {[]outcome{known}, conceded},
		"worse once":                    {[]outcome{slow, fine}, worseOnce},
		"worse twice in the same way":   {[]outcome{slow, slower}, failed},
		"worse twice in different ways": {[]outcome{slow, unlike}, worseOnce},
		"another cluster answers":       {[]outcome{stranger}, failed},
		"worse only under overload":     {[]outcome{starved, fine}, passed},
		"worse after an overload too":   {[]outcome{starved, slow, slow}, failed},
		"overload in between":           {[]outcome{slow, starved, slow}, failed},
		"overload throughout":           {[]outcome{starved, starved, starved}, undecided},
	} {
		played := 0
		got := decide(func(number int) outcome {
			played++
			return tc.plays[number-1]
		})
		if got != tc.want || played != len(tc.plays) {
			t.Errorf("%s: verdict %d after %d plays, want %d after %d", name, got, played, tc.want, len(tc.plays))
		}
	}
}
