package lab

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab/programs"
)

// AgentOptions describes a run of `apivip run`.
type AgentOptions struct {
	Kubeconfig string
	Config     string // the text of a config file
	Flags      []string
	// Binary is another build of apivip to run.
	Binary string
	// Wrapper is a command line to put in front, such as {"unshare", "--cgroup"}.
	Wrapper []string
	// Alter has the last word on the command.
	Alter func(*exec.Cmd)
}

// Agent is apivip on a machine.
type Agent struct {
	Daemon
	// Options may be changed for the next Start.
	Options AgentOptions

	machine *Machine
	client  *http.Client
}

// StartAgent starts apivip, built from the checkout, on the machine's own cgroup
// and directories. It does not wait for it. A data race in it fails the test.
func (m *Machine) StartAgent(options AgentOptions) *Agent {
	m.lab.t.Helper()
	a := &Agent{Options: options, machine: m}
	a.client = &http.Client{Transport: &http.Transport{DialContext: m.DialContext, DisableKeepAlives: true}}
	a.start = a.run
	a.Start()
	return a
}

func (a *Agent) run() *Process {
	m, l := a.machine, a.machine.lab
	l.t.Helper()
	line := slices.Concat(a.Options.Wrapper, []string{cmp.Or(a.Options.Binary, l.program(programs.Apivip())), "run"}, m.placeFlags())
	if a.Options.Kubeconfig != "" {
		line = append(line, "--kubeconfig="+a.Options.Kubeconfig)
	}
	if a.Options.Config != "" {
		line = append(line, "--config="+m.writeFile("apivip.yaml", []byte(a.Options.Config)))
	}
	cmd := m.Command(line[0], append(line[1:], a.Options.Flags...)...)
	if a.Options.Alter != nil {
		a.Options.Alter(cmd)
	}
	p := m.StartCommand(cmd)
	l.t.Cleanup(func() {
		if _, report, found := strings.Cut(p.Log(), "WARNING: DATA RACE"); found {
			l.t.Errorf("%s has a data race:%.8000s", p, report)
		}
	})
	return p
}

// placeFlags keep apivip away from the real machine's cgroup and directories.
func (m *Machine) placeFlags() []string {
	return []string{
		"--cgroup=" + m.Cgroup, "--bpffs=" + m.BPFFS, "--state-dir=" + m.StateDir, "--host-root=" + m.HostRoot, "--node-name=" + m.Name,
	}
}

// Apivip is Try for a command of apivip. It adds those of --cgroup, --bpffs,
// --state-dir, --host-root and --node-name that the command takes and args lacks.
func (m *Machine) Apivip(args ...string) (string, error) {
	m.lab.t.Helper()
	apivip := m.lab.program(programs.Apivip())
	help, _ := m.Try(apivip, append([]string{"help"}, args[:min(1, len(args))]...)...) // a bad command fails below
	_, takes, _ := strings.Cut(help, "\nFlags:\n")
	args = slices.Clone(args)
	for _, flag := range m.placeFlags() {
		name, _, _ := strings.Cut(flag, "=")
		given := slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, name) })
		if strings.Contains(takes, name+" ") && !given {
			args = append(args, flag)
		}
	}
	return m.Try(apivip, args...)
}

// SetConfig replaces the config file of an agent that was started with one.
func (a *Agent) SetConfig(text string) {
	a.Options.Config = text
	a.machine.writeFile("apivip.yaml", []byte(text))
}

func (a *Agent) get(path string) ([]byte, error) {
	return get(a.client, "http://"+status.DefaultListen+path, http.StatusOK)
}

// fetch waits for an agent that is starting.
func (a *Agent) fetch(path string) (body []byte) {
	a.machine.lab.t.Helper()
	a.WaitUntil("serving "+path, func() (err error) {
		body, err = a.get(path)
		return err
	})
	return body
}

// Ready returns why the agent fails /readyz, or nil.
func (a *Agent) Ready() error {
	_, err := a.get("/readyz")
	return err
}

// WaitReady waits until the agent passes /readyz.
func (a *Agent) WaitReady() {
	a.machine.lab.t.Helper()
	a.WaitUntil("ready", a.Ready)
}

// Status returns the agent's report.
func (a *Agent) Status() (report status.Report) {
	a.machine.lab.t.Helper()
	a.machine.lab.check(json.Unmarshal(a.fetch("/status"), &report), "decode the status of %s", a)
	return report
}

// Backend returns a backend's part of the report. If the agent does not know the
// address, its State is empty.
func (a *Agent) Backend(address netip.AddrPort) status.Backend {
	a.machine.lab.t.Helper()
	for _, backend := range a.Status().Backends {
		if backend.Address == address {
			return backend
		}
	}
	return status.Backend{Address: address, Reason: "not known"}
}

// InState returns an error unless all the backends are in that state.
func (a *Agent) InState(state model.State, backends ...netip.AddrPort) error {
	a.machine.lab.t.Helper()
	for _, address := range backends {
		if got := a.Backend(address); got.State != state {
			return fmt.Errorf("%s has %s as %q (%s), not %q", a, address, got.State, got.Reason, state)
		}
	}
	return nil
}

// WaitState waits until all the backends are in that state, and returns when
// it saw that.
func (a *Agent) WaitState(state model.State, backends ...netip.AddrPort) time.Time {
	a.machine.lab.t.Helper()
	a.machine.lab.Eventually(waitLimit, func() error { return a.InState(state, backends...) })
	return a.machine.lab.Notef("%s: has %v %s", a, backends, state)
}

// Metrics returns the text of /metrics.
func (a *Agent) Metrics() string {
	a.machine.lab.t.Helper()
	return string(a.fetch("/metrics"))
}

// Metric returns the sum of a metric's series that have all the labels, each
// written as `state="down"`. It fails if there is no such series, so that a
// misspelt name does not pass for zero.
func (a *Agent) Metric(name string, labels ...string) (sum float64) {
	a.machine.lab.t.Helper()
	return a.machine.lab.sumOf(a.Metrics(), name, labels)
}

// Metric is Agent.Metric for the apiserver.
func (s *Server) Metric(name string, labels ...string) float64 {
	s.lab.t.Helper()
	metrics, err := get(s.httpClient(s.cp.admin), s.url(APIServerPort)+"/metrics", http.StatusOK)
	s.lab.check(err, "read the metrics of %s", s)
	return s.lab.sumOf(string(metrics), name, labels)
}

func (l *Lab) sumOf(metrics, name string, labels []string) (sum float64) {
	l.t.Helper()
	found := false
	for line := range strings.Lines(metrics) {
		isOfMetric := strings.HasPrefix(line, name+" ") || strings.HasPrefix(line, name+"{")
		if !isOfMetric || slices.ContainsFunc(labels, func(label string) bool { return !strings.Contains(line, label) }) {
			continue
		}
		fields := strings.Fields(line)
		value, err := strconv.ParseFloat(fields[len(fields)-1], 64)
		l.check(err, "read the metric %s", name)
		sum, found = sum+value, true
	}
	if !found {
		l.t.Fatalf("there is no metric %s with the labels %v:\n%.20000s", name, labels, metrics)
	}
	return sum
}
