package metrics

import (
	"errors"
	"flag"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
	"github.com/apivip/apivip/maps"
)

var update = flag.Bool("update", false, "rewrite the golden file; what it promises may grow, and not change")

func example() status.Report {
	at := netip.MustParseAddrPort
	only := []netip.AddrPort{at("192.0.2.11:6443")}
	return status.Report{
		Version: "v1.2.3", Mode: model.Evict, Ready: true,
		VIPs: []status.VIP{{Address: at("10.96.0.1:443"), Backends: only, PodBackends: only}, {Address: at("127.0.0.1:7445"), Backends: only}},
		Backends: []status.Backend{
			{Address: only[0], State: model.Active, Connections: 12},
			{Address: at("[2001:db8::12]:6443"), State: model.Down},
		},
		ExtraBackends: []status.ExtraBackend{{
			VIP: at("127.0.0.1:7345"), Backend: status.Backend{Address: at("192.0.2.11:9345"), State: model.Active, Connections: 1},
		}},
		Bypassing: []status.Bypasser{{Command: "kube-proxy", Sockets: 1, Reason: problem.Direct.Code, Remedy: "point it"}, {Command: "\xff\x1b[2J", Sockets: 2, Reason: problem.Proxy.Code}},
		Warnings:  []model.Warning{{Code: "seed-unresolved", Subject: "a"}, {Code: "seed-unresolved", Subject: "b"}},
	}
}

func scrape(metrics *Metrics) (int, string) {
	recorder := httptest.NewRecorder()
	metrics.Handler().ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return recorder.Code, recorder.Body.String()
}

func TestMetrics(t *testing.T) {
	metrics := New(example, func() (maps.SocketCounters, error) {
		return maps.SocketCounters{Outcomes: map[maps.Outcome]uint64{maps.Steered: 30}, Endings: map[maps.Ending]uint64{maps.Refused: 2}, EventsLost: 1}, nil
	}, noPacketPath)
	metrics.Probed(model.Probed{Probe: model.Probe{Check: model.Readyz}, Result: model.Passed})
	metrics.Changed(model.Change{From: model.Active, To: model.Down})
	metrics.Changed(model.Change{From: model.Down}) // forgotten

	_, body := scrape(metrics)
	if _, err := metrics.registry.Gather(); err != nil {
		t.Errorf("a series is invalid, or is there twice: %v", err)
	}
	var ours strings.Builder
	for line := range strings.Lines(body) {
		if !strings.HasPrefix(line, "# HELP") && !strings.Contains(line, "apivip_process_") {
			ours.WriteString(line)
		}
	}
	const golden = "testdata/metrics.txt"
	if *update {
		if err := os.WriteFile(golden, []byte(ours.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(golden)
	if diff := cmp.Diff(string(want), ours.String()); err != nil || diff != "" {
		t.Errorf("%s differs (%v); if that is meant, run with -update:\n%s", golden, err, diff)
	}
}

func TestMetricsOutliveUnreadableCounters(t *testing.T) {
	metrics := New(example, func() (maps.SocketCounters, error) { return maps.SocketCounters{}, errors.New("no map") }, noPacketPath)
	if code, body := scrape(metrics); code != http.StatusOK || !strings.Contains(body, "apivip_ready 1") {
		t.Errorf("got %d %s", code, body)
	}
}

func noPacketPath() (maps.PacketCounters, error) { return maps.PacketCounters{}, os.ErrNotExist }
