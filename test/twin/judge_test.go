package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/apivip/apivip/test/lab"
)

var (
	start       = time.Unix(1000, 0)
	oldBalancer = group{byBalancer, true}
	newBalancer = group{byBalancer, false}
	oldService  = group{byService, true}
)

func at(seconds float64) time.Time { return start.Add(time.Duration(seconds * float64(time.Second))) }

// A round lasts 20 s here. cp-c breaks after 5 s.
func evidenceOf(traces ...trace) evidence {
	return evidence{
		from: start, until: at(20), traces: traces,
		ours:   func(server string) bool { return slices.Contains([]string{"cp-a", "cp-b", "cp-c"}, server) },
		broken: func(server string, by time.Time) bool { return server == "cp-c" && by.After(at(5)) },
	}
}

// steady is an old client that reads and writes ten times a second, but for a pause from 5 s on.
func steady(s side, g group, readPause, writePause float64, more ...lab.Request) trace {
	t := trace{s, g, more}
	for write, pause := range map[bool]float64{false: readPause, true: writePause} {
		for tenth := range 200 {
			if now := float64(tenth) / 10; now <= 5 || now >= 5+pause {
				t.requests = append(t.requests, lab.Request{Write: write, Began: at(now), Ended: at(now), Server: "cp-a", Answered: true})
			}
		}
	}
	return t
}

func newcomer(s side, requests ...lab.Request) trace { return trace{s, newBalancer, requests} }

func success(server string, took float64) lab.Request {
	return lab.Request{Began: at(6), Ended: at(6 + took), Server: server, Answered: true}
}

func TestJudge(t *testing.T) {
	cutWrite := lab.Request{Write: true, Began: at(5.5), Ended: at(6), Server: "cp-c", Error: "EOF"}
	but := func(change func(*lab.Request)) lab.Request {
		r := cutWrite
		change(&r)
		return r
	}
	refused := lab.Request{Began: at(6), Ended: at(6), Error: "connection refused"}
	times := func(n int, r lab.Request) []lab.Request { return slices.Repeat([]lab.Request{r}, n) }
	failing := func(ours []lab.Request, theirs ...lab.Request) []trace {
		return []trace{steady(withApivip, oldBalancer, 0, 0, ours...), steady(without, oldBalancer, 0, 0, theirs...)}
	}
	for name, tc := range map[string]struct {
		traces []trace
		want   []measure
	}{
		"a gap within the leeway":   {[]trace{steady(withApivip, oldBalancer, 3.9, 3.9), steady(without, oldBalancer, 3, 3)}, nil},
		"a longer gap in reads":     {[]trace{steady(withApivip, oldBalancer, 4.2, 3), steady(without, oldBalancer, 3, 3)}, []measure{readGap}},
		"a longer gap in writes":    {[]trace{steady(withApivip, oldBalancer, 0, 2), steady(without, oldBalancer, 3, 0)}, []measure{writeGap}},
		"a gap that never ends":     {[]trace{steady(withApivip, oldBalancer, 99, 0), steady(without, oldBalancer, 10, 0)}, []measure{readGap}},
		"a client with no requests": {[]trace{{withApivip, oldBalancer, nil}, steady(without, oldBalancer, 0, 0)}, []measure{readGap, writeGap}},
		"the twin is worse":         {[]trace{steady(withApivip, oldBalancer, 0, 0), steady(without, oldBalancer, 9, 9, refused)}, nil},
		"one client of several":     {append(failing(nil), steady(withApivip, oldBalancer, 2, 0)), []measure{readGap}},
		"kube-proxy's gap excuses none at the balancer": {
			[]trace{steady(withApivip, oldBalancer, 6, 0), steady(without, oldBalancer, 3, 0), steady(without, oldService, 15, 15)}, []measure{readGap},
		},

		"a slow new client":                    {[]trace{newcomer(withApivip, success("cp-a", 1.5)), newcomer(without, success("cp-a", 0.1))}, []measure{readGap}},
		"a new client that fails":              {[]trace{newcomer(withApivip, refused), newcomer(without, success("cp-a", 0.1))}, []measure{readGap, failures}},
		"a slow success beats a quick failure": {[]trace{newcomer(withApivip, success("cp-a", 3)), newcomer(without, refused)}, nil},
		"a new client's write is cut":          {[]trace{newcomer(withApivip, cutWrite), newcomer(without, success("cp-a", 0.1))}, nil},

		"a write is cut on a broken server":  {failing(times(1, cutWrite)), nil},
		"a write is cut on a healthy server": {failing(times(1, but(func(r *lab.Request) { r.Server = "cp-a" }))), []measure{failures}},
		"a write is cut before the fault":    {failing(times(1, but(func(r *lab.Request) { r.Ended = at(4) }))), []measure{failures}},
		"a write times out":                  {failing(times(1, but(func(r *lab.Request) { r.TimedOut = true }))), []measure{failures}},
		"a write is answered with an error":  {failing(times(1, but(func(r *lab.Request) { r.Answered = true }))), []measure{failures}},
		"a write gets no connection":         {failing(times(1, but(func(r *lab.Request) { r.Server = "" }))), []measure{failures}},
		"a read is cut":                      {failing(times(1, but(func(r *lab.Request) { r.Write = false }))), []measure{failures}},
		"the twin's cut write is no luck":    {failing(times(2, refused), cutWrite), []measure{failures}},
		"both fail about as often":           {failing(times(28, refused), times(16, refused)...), nil},
		"far more fail":                      {failing(times(29, refused), times(16, refused)...), []measure{failures}},

		"another cluster answers":          {[]trace{newcomer(withApivip, success("copy", 0))}, []measure{foreignAnswers}},
		"another cluster answers both":     {[]trace{newcomer(withApivip, success("copy", 0)), newcomer(without, success("copy", 0))}, []measure{foreignAnswers}},
		"another cluster answers the twin": {[]trace{newcomer(without, success("copy", 0))}, nil},
	} {
		var got []measure
		for _, f := range evidenceOf(tc.traces...).judge() {
			got = append(got, f.measure)
		}
		if !slices.Equal(got, tc.want) {
			t.Errorf("%s: worse in %q, want %q", name, got, tc.want)
		}
	}
}

func TestARoundWithNothingToCompareIsNotPassed(t *testing.T) {
	var traces []trace
	for _, g := range groups() {
		if evidenceOf(traces...).complete() == nil {
			t.Errorf("it is complete without the %s", g)
		}
		traces = append(traces, steady(without, g, 0, 0))
	}
	if err := evidenceOf(traces...).complete(); err != nil {
		t.Error(err)
	}
}

// Each of some requests meets a broken server by chance, as behind kube-proxy.
func TestLuckSeldomDecidesACount(t *testing.T) {
	const plays = 10_000
	random := rand.New(rand.NewPCG(1, 1))
	failuresOf := func(requests int, chance float64) (count int) {
		for range requests {
			if random.Float64() < chance {
				count++
			}
		}
		return count
	}
	shareWorse := func(requests int, ours, theirs float64) float64 {
		worse := 0
		for range plays {
			if twin := failuresOf(requests, theirs); failuresOf(requests, ours) > twin+luck(twin) {
				worse++
			}
		}
		return float64(worse) / plays
	}
	for _, requests := range []int{18, 54, 150} {
		t.Run(fmt.Sprint(requests), func(t *testing.T) {
			if share := shareWorse(requests, 1.0/3, 1.0/3); share > 1.0/30 {
				t.Errorf("equal sides are told apart in %.1f%% of the plays", 100*share)
			}
			if share := shareWorse(requests, 1, 1.0/3); share < 0.85 {
				t.Errorf("three times as many failures are seen in only %.0f%% of the plays", 100*share)
			}
		})
	}
}
