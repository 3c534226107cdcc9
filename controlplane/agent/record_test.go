package agent

import (
	"errors"
	"net/netip"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
)

func TestAGoodCountEndsTheFailureOfTheOneBefore(t *testing.T) {
	var census recentCensus
	census.noteCensus(errors.New("out of file descriptors"), true)
	if census.complete() {
		t.Error("a count that failed passes for complete")
	}
	census.noteCensus(nil, true)
	if !census.complete() {
		t.Errorf("a good count leaves %v", census.unreadable())
	}

	census.sweepErr = sockets.ErrHidden
	census.noteCensus(nil, true)
	if census.complete() {
		t.Error("a count by an index that lacks hidden sockets passes for complete")
	}
}

func TestWhenAMoveIsDone(t *testing.T) {
	address, other := netip.MustParseAddrPort("192.0.2.11:6443"), netip.MustParseAddrPort("192.0.2.12:6443")
	since := time.Now()
	history := []status.Eviction{
		{Backend: address, Time: since.Add(-time.Hour), Interrupted: 100},
		{Backend: other, Time: since, Interrupted: 10},
		{Backend: address, Time: since, Interrupted: 2},
		{Backend: address, Time: since.Add(time.Second), Interrupted: 1},
	}
	for name, c := range map[string]struct {
		report    status.Report
		paced     []model.Eviction
		unmatched bool
		want      model.Move
	}{
		"nothing is left":                 {want: model.Move{Done: true}},
		"a warning decides nothing":       {report: status.Report{Warnings: []model.Warning{{Code: "sockets-unreadable"}}}, want: model.Move{Done: true}},
		"a connection is left":            {report: status.Report{Backends: []status.Backend{{Address: address, Connections: 1}}}},
		"dials still go there":            {report: status.Report{VIPs: []status.VIP{{Backends: []netip.AddrPort{address}}}}},
		"the cuts are not counted yet":    {paced: []model.Eviction{{Backend: address}}},
		"another address may lead there":  {unmatched: true},
		"only this drain's cuts are told": {report: status.Report{Evictions: history}, want: model.Move{Done: true, Interrupted: 3}},
	} {
		backends := []model.Backend{{Address: address, Drain: model.Drain{Since: 1, Request: "R", Unmatched: c.unmatched}}}
		c.want.Since, c.want.Request = since, "R"
		if got := moveOf(backends, &model.Plan{Paced: c.paced}, c.report, since); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
