package main

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/model"
)

func execute(ctx context.Context, args ...string) (out, errOut string, err error) {
	var stdout, stderr strings.Builder
	root := rootCommand()
	root.SetOut(&stdout)
	root.SetErr(&stderr)
	if len(args) > 0 && args[0] == "status" { // this machine may have pins of its own
		args = append(args, "--bpffs=/nonexistent")
	}
	root.SetArgs(args)
	err = root.ExecuteContext(ctx)
	return stdout.String(), stderr.String(), err
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func agentWith(state model.State) http.HandlerFunc {
	report := status.Report{
		Version: "v1", Node: "worker-1", Mode: model.Evict, Ready: true,
		Backends: []status.Backend{{Address: netip.MustParseAddrPort("192.0.2.11:6443"), State: state, Connections: 7}},
	}
	return status.Routes{Report: func() status.Report { return report }, Metrics: http.NotFoundHandler()}.Handler().ServeHTTP
}

func hangUp(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func configFile(t *testing.T, body string) string {
	path := filepath.Join(t.TempDir(), "apivip.yaml")
	if err := os.WriteFile(path, []byte("apiVersion: apivip.io/v1alpha1\nkind: Config\n"+body), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestOutput(t *testing.T) {
	agent := serve(t, agentWith(model.Active))
	for _, c := range []struct {
		args []string
		want string // a regular expression
	}{
		{[]string{"version"}, `^apivip \S+ \(go.*\)\n$`},
		{[]string{"config", "check", configFile(t, "")}, `valid.*mode: +evict.*scope all.*127.0.0.1:7445`},
		{
			[]string{"config", "check", configFile(t, "mode: steer\nseeds: [cp:6443]\nservice: {enabled: false}\nrescue: {enabled: true}")},
			`mode: +steer.*\[cp:6443\].*Service VIP: +off.*rescue: +true`,
		},
		{[]string{"status", "--listen", agent}, `^apivip v1 on worker-1, mode evict, ready\n.*- +192.0.2.11:6443 +active +- +7`},
		{[]string{"status", "--listen", agent, "-o", "json"}, `^\{\n  "version": "v1".*"state": "active".*\}\n$`},
	} {
		out, errOut, err := execute(t.Context(), c.args...)
		if err != nil || errOut != "" || !regexp.MustCompile("(?s)"+c.want).MatchString(out) {
			t.Errorf("%v: %v\n%s%s\nwant %s", c.args, err, errOut, out, c.want)
		}
	}
}

func TestErrors(t *testing.T) {
	agent := serve(t, agentWith(model.Active))
	website := serve(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>") })
	for want, args := range map[string][]string{
		"Did you mean this?\n\tversion":                      {"vers"},
		`unknown command "chekc"`:                            {"config", "chekc"},
		`unknown command "now"`:                              {"version", "now"},
		"unknown flag: --wach; see `apivip status --help`":   {"status", "--listen", agent, "--wach"},
		`"yaml" for "-o, --output" flag: use table or json`:  {"status", "--listen", agent, "-o", "yaml"},
		"no agent answers on 127.0.0.1:":                     {"status", "--listen", serve(t, hangUp)},
		"is not an apivip agent: it answers with status 404": {"status", "--listen", serve(t, http.NotFound)},
		"is not an apivip agent: invalid character":          {"status", "--listen", website},
		"gone.yaml: no such file":                            {"config", "check", filepath.Join(t.TempDir(), "gone.yaml")},
		`apivip.yaml: line 3: mode: "off" is not known; use`: {"config", "check", configFile(t, "mode: off")},
	} {
		if out, _, err := execute(t.Context(), args...); err == nil || !strings.Contains(err.Error(), want) || out != "" {
			t.Errorf("%v: got %v and output %q, want %q", args, err, out, want)
		}
	}
}

func TestDirectoryFlag(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	var d directory
	if err := d.Set("a/../state/"); err != nil || d.String() != filepath.Join(dir, "state") {
		t.Errorf("got %q, %v", d, err)
	}
	// As from a variable that is not set. It must not mean the working directory.
	if d.Set("") == nil {
		t.Error("took an empty path")
	}
}

// watch runs `status --watch` against one answer after another, and then interrupts it.
func watch(t *testing.T, format string, answers ...http.HandlerFunc) (out, errOut string) {
	t.Parallel()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var asked atomic.Int32
	agent := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if i := int(asked.Add(1)) - 1; i < len(answers) {
			answers[i](w, r)
		} else {
			interrupt()
		}
	})
	out, errOut, err := execute(ctx, "status", "--listen", agent, "--watch", "-o", format)
	if err != nil {
		t.Fatal(err)
	}
	return out, errOut
}

func TestWatchPrintsALineForEachChange(t *testing.T) {
	out, _ := watch(t, "json", agentWith(model.Active), agentWith(model.Active), agentWith(model.Down))
	var states []string
	for line := range strings.Lines(out) {
		var report status.Report
		if err := json.Unmarshal([]byte(line), &report); err != nil {
			t.Fatalf("%q: %v", line, err)
		}
		states = append(states, string(report.Backends[0].State))
	}
	if got := strings.Join(states, " "); got != "active down" {
		t.Errorf("got %s", got)
	}
}

func TestWatchWaitsOutARestart(t *testing.T) {
	out, errOut := watch(t, "table", agentWith(model.Active), hangUp, agentWith(model.Active))
	if strings.Count(out, "SERVER") != 2 || strings.Contains(out, clearScreen) || strings.Count(errOut, "no agent answers") != 1 {
		t.Errorf("want two plain tables and one complaint:\n%s%s", out, errOut)
	}
}
