package scenario_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/apivip/apivip/controlplane/ops/doctor"
	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/programs"
)

const kubeletConf = "/etc/kubernetes/kubelet.conf"

// doctorNode is a machine on which `apivip doctor` is run.
type doctorNode struct {
	*lab.Machine
	t     *testing.T
	lab   *lab.Lab
	line  []string // runs apivip
	alter func(*exec.Cmd)
}

func newDoctorNode(t *testing.T, l *lab.Lab, m *lab.Machine) doctorNode {
	t.Helper()
	binary, err := programs.Apivip()
	p := doctorNode{Machine: m, t: t, lab: l, line: []string{binary}, alter: func(*exec.Cmd) {}}
	p.must(err)
	return p
}

func (p doctorNode) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

// inPod gives the doctor a service account where a pod has it, in a /var of its own.
func (p doctorNode) inPod(token string, cp *lab.ControlPlane) doctorNode {
	const script = `d=/var/run/secrets/kubernetes.io/serviceaccount
		mount -t tmpfs pod /var && mkdir -p $d && cp "$1" $d/token && cp "$2" $d/ca.crt && shift 2 && exec "$@"`
	p.line = append([]string{"unshare", "--mount", "sh", "-c", script, "sh", token, cp.CAFile}, p.line...)
	p.alter = func(cmd *exec.Cmd) {
		cmd.Env = append(cmd.Env, "KUBERNETES_SERVICE_HOST="+cp.Service().Addr().String(), fmt.Sprint("KUBERNETES_SERVICE_PORT=", cp.Service().Port()))
	}
	return p
}

func (p doctorNode) asNobody() doctorNode {
	p.t.Helper()
	content, err := os.ReadFile(p.line[0])
	p.line = []string{p.lab.WriteFile("public/apivip", content)}
	p.must(errors.Join(err, os.Chmod(p.line[0], 0o755)))
	p.alter = func(cmd *exec.Cmd) {
		cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	}
	return p
}

// config returns the flag for a config file of one line.
func (p doctorNode) config(line string) string {
	return "--config=" + p.lab.WriteFile(fmt.Sprintf("doctor-%x.yaml", line), []byte(configOf(line)))
}

// impersonate starts an idle process with another's command line.
func (p doctorNode) impersonate(name string, args ...string) *lab.Process {
	cmd := p.Command("sh", append([]string{"-c", "sleep 600; :"}, args...)...)
	cmd.Args[0] = name
	return p.StartCommand(cmd)
}

// installKubeconfig puts one among the host's files as kubelet keeps its own: the
// paths in it are the host's, and the certificate is behind an absolute link.
func (p doctorNode) installKubeconfig(from string) {
	p.t.Helper()
	const current, dated, ca = "/var/lib/kubelet/pki/kubelet-client-current.pem", "/var/lib/kubelet/pki/kubelet-client-1.pem", "/etc/kubernetes/pki/ca.crt"
	read := func(name string) []byte {
		content, err := os.ReadFile(name)
		p.must(err)
		return content
	}
	text := strings.ReplaceAll(string(read(from)), from+".pem", current)
	_, caFile, _ := strings.Cut(text, "certificate-authority: ")
	caFile, _, _ = strings.Cut(caFile, "\n")
	for name, content := range map[string][]byte{kubeletConf: []byte(strings.ReplaceAll(text, caFile, ca)), dated: read(from + ".pem"), ca: read(caFile)} {
		name = filepath.Join(p.HostRoot, name)
		p.must(errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, content, 0o600)))
	}
	if err := os.Symlink(dated, filepath.Join(p.HostRoot, current)); !errors.Is(err, os.ErrExist) {
		p.must(err)
	}
}

// run runs the doctor on the machine's own cgroup and files.
func (p doctorNode) run(flags ...string) (stdout, stderr string, status int) {
	own := []string{"doctor", "--cgroup=" + p.Cgroup, "--bpffs=" + p.BPFFS, "--state-dir=" + p.StateDir, "--host-root=" + p.HostRoot}
	cmd := p.Command(p.line[0], slices.Concat(p.line[1:], own, flags)...)
	var out, errs strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &errs
	p.alter(cmd)
	_ = p.StartCommand(cmd).Wait() // the status tells
	return out.String(), errs.String(), cmd.ProcessState.ExitCode()
}

// report checks what holds of every report, and the exit status.
func (p doctorNode) report(flags []string) (report doctor.Report) {
	p.t.Helper()
	stdout, stderr, status := p.run(append([]string{"-o", "json"}, flags...)...)
	if err := json.Unmarshal([]byte(stdout), &report); err != nil {
		p.t.Fatalf("doctor %v: %v\n%s%s", flags, err, stdout, stderr)
	}
	want := 0
	for _, f := range report.Findings {
		if f.Level == doctor.Error {
			want = 1
		}
		if f.Message == "" || f.Remedy == "" {
			p.t.Errorf("a finding lacks its message or its remedy: %+v", f)
		}
	}
	if status != want || strings.Count(stderr, "\n") != want {
		p.t.Errorf("the doctor exits with %d, want %d:\n%s%s", status, want, stdout, stderr)
	}
	return report
}

// diagnosis is a report, and all that has been expected of it so far.
type diagnosis struct {
	doctor.Report
	node     doctorNode
	flags    []string
	expected []func() error
}

func (p doctorNode) examine(flags ...string) *diagnosis {
	p.t.Helper()
	return &diagnosis{Report: p.report(flags), node: p, flags: flags}
}

func (d *diagnosis) String() string {
	var table strings.Builder
	_ = d.WriteTable(&table) // a Builder does not fail
	return table.String()
}

// expect asks again until one report meets this expectation and the earlier ones,
// as on a busy machine a probe may be late, or an agent warn for a moment.
func (d *diagnosis) expect(check func() error) *diagnosis {
	d.node.t.Helper()
	d.expected = append(d.expected, check)
	var unmet error
	d.node.lab.Eventually(soon, func() error {
		if unmet != nil {
			d.Report = d.node.report(d.flags)
		}
		for _, check := range d.expected {
			if unmet = check(); unmet != nil {
				return fmt.Errorf("%w:\n%s", unmet, d)
			}
		}
		return nil
	})
	return d
}

// has wants these findings, each as its level and code, and no others.
func (d *diagnosis) has(want ...string) *diagnosis {
	d.node.t.Helper()
	slices.Sort(want)
	return d.expect(func() error {
		var got []string
		for _, f := range d.Findings {
			got = append(got, fmt.Sprint(f.Level, " ", f.Code))
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			return fmt.Errorf("got %q, want %q", got, want)
		}
		return nil
	})
}

func (d *diagnosis) is(result doctor.Level, checks ...string) *diagnosis {
	d.node.t.Helper()
	return d.expect(func() error {
		for _, name := range checks {
			if !slices.ContainsFunc(d.Checks, func(c doctor.Check) bool { return c.Name == name && c.Result == result && c.Summary != "" }) {
				return fmt.Errorf("the check %s should be %s, and say why", name, result)
			}
		}
		return nil
	})
}

func (d *diagnosis) allOK() *diagnosis {
	d.node.t.Helper()
	var all []string
	for _, check := range d.Checks {
		all = append(all, check.Name)
	}
	return d.has().is(doctor.OK, all...)
}

func (d *diagnosis) says(texts ...string) {
	d.node.t.Helper()
	d.expect(func() error {
		for _, text := range texts {
			if !strings.Contains(strings.Join(strings.Fields(d.String()), " "), text) {
				return fmt.Errorf("the doctor does not say %q", text)
			}
		}
		return nil
	})
}
