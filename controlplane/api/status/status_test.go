package status

import (
	"errors"
	"flag"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/google/go-cmp/cmp"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

var update = flag.Bool("update", false, "rewrite the golden files; what they promise may grow, and not change")

var (
	now      = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	at       = netip.MustParseAddrPort
	one, two = at("192.0.2.11:6443"), at("[2001:db8::12]:6443")
)

func example() Report {
	only := []netip.AddrPort{one}
	return Report{
		Version: "v1.2.3", Node: "worker-1", Mode: model.Evict, Ready: true,
		VIPs: VIPsOf([]model.Route{
			{VIP: at("10.96.0.1:443"), Kind: model.ServiceVIP, Node: only, Pods: only},
			{VIP: at("127.0.0.1:7445"), Kind: model.LoopbackVIP, Node: only},
		}),
		Backends: []Backend{
			{
				Address: one, Node: "cp-1", State: model.Active, Reason: "passes /readyz", Since: now.Add(-3 * time.Hour),
				Sources: []model.Source{model.SourceEndpoints, model.SourceNode}, Connections: 12,
			},
			{Address: two, State: model.Down, Reason: "connection refused"},
			{Address: at("203.0.113.11:6443"), Node: "cp-1", State: model.Standby, Reason: "the same server as 192.0.2.11:6443", Connections: 1},
		},
		ExtraBackends: []ExtraBackend{{
			VIP:     at("127.0.0.1:7345"),
			Backend: Backend{Address: at("192.0.2.11:9345"), Node: "cp-1", State: model.Active, Reason: "takes connections", Connections: 1},
		}},
		Endpoints: EndpointsOf([]model.Adoption{{Address: one, Name: "api.test", Refusal: problem.NameMissing}}),
		Bypassing: []Bypasser{
			{PID: 900, Command: "kube-proxy", Backend: one, Sockets: 1, Reason: problem.Direct.Code, Meaning: "it is connected straight to one apiserver", Remedy: "point it at a VIP"},
			{PID: 901, Command: "\xff\x1b[2J", Backend: one, Sockets: 2, Reason: problem.Proxy.Code, Meaning: "it is this node's load balancer"},
		},
		Evictions: []Eviction{{
			Time: now.Add(-time.Minute), Backend: two, Force: model.Hard, Reason: "silent", Witness: one,
			Sockets: 2, Processes: []Process{{PID: 812, Command: "kubelet", Sockets: 2}},
		}},
		Warnings: []model.Warning{{Code: "seed-unresolved", Message: "lookup cp: no such host", Remedy: "check the name"}},
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func golden(t *testing.T, name, got string) {
	t.Helper()
	path := filepath.Join("testdata", name)
	if *update {
		must(t, os.WriteFile(path, []byte(got), 0o644))
	}
	want, err := os.ReadFile(path)
	must(t, err)
	if diff := cmp.Diff(string(want), got); diff != "" {
		t.Errorf("%s differs; if that is meant, run with -update:\n%s", path, diff)
	}
}

func TestJSONAndTable(t *testing.T) {
	for name, report := range map[string]Report{
		"ready":    example(),
		"starting": {Version: "v1.2.3", Node: "worker-1", Mode: model.Steer, Reason: "no backend is known"},
	} {
		var document, table strings.Builder
		must(t, report.WriteJSON(&document, "  "))
		must(t, report.WriteTable(&table, now))
		golden(t, name+".json", document.String())
		golden(t, name+".txt", table.String())
	}
}

func TestTerminalEscapesStayText(t *testing.T) {
	const (
		raw   = "é\x1b[2J\r\n\t\u009b\u202e"
		shown = `é\x1b[2J\r\n\t\u009b\u202e`
	)
	report := Report{
		Node: raw, Reason: raw,
		Backends:  []Backend{{Address: one, Node: raw, Reason: raw}},
		Evictions: []Eviction{{Reason: raw, Processes: []Process{{Command: raw}}}},
		Warnings:  []model.Warning{{Message: raw, Remedy: raw}},
	}
	var table strings.Builder
	must(t, report.WriteTable(&table, now))
	if got := table.String(); strings.Count(got, shown) != 8 || strings.ContainsFunc(got, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
		t.Errorf("got %q", got)
	}
}

func routes() Routes {
	return Routes{
		Healthy: func() error { return nil },
		Ready:   func() error { return errors.New("no \x1b backend") },
		Report:  example,
		Metrics: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "metrics") }),
	}
}

func call(handler http.Handler, method, path string) (int, string) {
	recorder := httptest.NewRecorder()
	handler.ServeHTTP(recorder, httptest.NewRequest(method, path, nil))
	return recorder.Code, recorder.Body.String()
}

func TestRoutes(t *testing.T) {
	for path, want := range map[string]struct {
		code int
		body string
	}{
		"/healthz": {200, "ok\n"},
		"/readyz":  {503, `no \x1b backend`},
		"/status":  {200, `"node": "worker-1"`},
		"/metrics": {200, "metrics"},
	} {
		if code, body := call(routes().Handler(), http.MethodGet, path); code != want.code || !strings.Contains(body, want.body) {
			t.Errorf("GET %s: %d %q, want %v", path, code, body, want)
		}
		for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
			if code, _ := call(routes().Handler(), method, path); code != http.StatusMethodNotAllowed {
				t.Errorf("%s %s: %d", method, path, code)
			}
		}
		if code, _ := call(routes().MetricsHandler(), http.MethodGet, path); (code == http.StatusNotFound) == (path == "/metrics") {
			t.Errorf("GET %s on the metrics port: %d", path, code)
		}
	}
}

func TestWarningsAreLoggedOnChange(t *testing.T) {
	var log strings.Builder
	warnings := NewWarnings(slog.New(slog.NewTextHandler(&log, nil)))
	for range 2 {
		warnings.Warn(problem.Problem{Code: "c"}, errors.New("passing"))
	}
	for range 2 {
		warnings.Warn(problem.Problem{Code: "b", Remedy: "wait"}, errors.New("second"))
		warnings.Warn(problem.Problem{Code: "a", Remedy: "mend"}, errors.New("first"))
		warnings.Warn(problem.Problem{Code: "c"}, nil)
	}
	want := []model.Warning{{Code: "a", Message: "first", Remedy: "mend"}, {Code: "b", Message: "second", Remedy: "wait"}}
	if diff := cmp.Diff(want, warnings.All()); diff != "" {
		t.Error(diff)
	}
	if strings.Count(log.String(), "\n") != 4 {
		t.Errorf("want three raised and one cleared:\n%s", &log)
	}
}

func TestWarningsOfOneCodeClearBySubject(t *testing.T) {
	warnings := NewWarnings(slog.New(slog.DiscardHandler))
	warnings.Warn(problem.SourceExtraVIP.About("a"), errors.New("forbidden"))
	warnings.Warn(problem.SourceExtraVIP.About("b"), errors.New("forbidden"))
	warnings.Warn(problem.SourceExtraVIP.About("b"), nil)

	first, second := model.NewWarning(problem.EvictionFailed.About("c"), "failed"), model.NewWarning(problem.EvictionFailed.About("d"), "failed")
	warnings.Replace(nil, []model.Warning{first, second})
	warnings.Replace([]model.Warning{first, second}, []model.Warning{second})

	want := []model.Warning{second, model.NewWarning(problem.SourceExtraVIP.About("a"), "forbidden")}
	if diff := cmp.Diff(want, warnings.All()); diff != "" {
		t.Error(diff)
	}
}

func TestAWarningThatKeepsChangingIsLoggedOnlySoOften(t *testing.T) {
	var log strings.Builder
	warnings := NewWarnings(slog.New(slog.NewTextHandler(&log, nil)))
	for i := range 2000 {
		warnings.Warn(problem.Problem{Code: "restless"}, errors.New(strings.Repeat("x", 1+i%2)))
	}
	warnings.Warn(problem.Problem{Code: "other"}, errors.New("news"))
	if lines := strings.Count(log.String(), "\n"); lines > 2*linesAtOnce || !strings.Contains(log.String(), "news") {
		t.Errorf("%d lines, which end in %q", lines, log.String()[log.Len()-100:])
	}
	if got := warnings.All()[1].Message; got != "xx" {
		t.Errorf("the latest is %q", got)
	}
}
