package doctor

import (
	"errors"
	"flag"
	"io"
	"net/netip"
	"os"
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/model"
)

var update = flag.Bool("update", false, "rewrite the files in testdata")

// troubled has a finding of each level, and text that a terminal would obey.
func troubled() *facts {
	backend := netip.MustParseAddrPort("192.0.2.11:6443")
	f := blank()
	f.agent = &status.Report{
		Version: "v1", Mode: model.Evict, Reason: "no VIP has a backend yet",
		Warnings: []model.Warning{{Code: "source-nodes", Message: "cannot read\nNodes: \x1b[2J\u009b", Remedy: "grant the roles"}},
	}
	f.boot.problem = errors.New("apivip-restore.service is not enabled")
	f.cluster.backends = []answer{{address: backend, result: model.Passed}}
	f.agent.Backends = []status.Backend{{Address: backend, State: model.Active}}
	f.agent.SetBypassing([]model.Client{{PID: 7, Command: "kube\rlet", Address: backend, Sockets: 1}, {PID: 8, Command: "nginx", Address: backend, Sockets: 1, Balances: true}})
	return f
}

// The JSON sample is a promise: it may gain fields and checks, and lose none.
func TestOutput(t *testing.T) {
	report := evaluate(troubled())
	report.Version, report.Node = "v1", "worker-1"
	for name, write := range map[string]func(io.Writer) error{"testdata/troubled.json": report.WriteJSON, "testdata/troubled.txt": report.WriteTable} {
		var got strings.Builder
		must(t, write(&got))
		if *update {
			must(t, os.WriteFile(name, []byte(got.String()), 0o644))
		}
		if diff := cmp.Diff(read(t, name), got.String()); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
		if strings.ContainsFunc(got.String(), func(r rune) bool { return unicode.IsControl(r) && r != '\n' }) {
			t.Errorf("%s has a control character", name)
		}
	}
}

func read(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(name)
	must(t, err)
	return string(content)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
