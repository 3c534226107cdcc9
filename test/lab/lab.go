package lab

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// T is the part of testing.TB that a lab needs. [Main] provides one to programs.
type T interface {
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
}

// Lab is one network of machines, cut off from every other.
type Lab struct {
	t           T
	began       time.Time
	workspace   workspace
	bridge      *namespaces
	twoNetworks bool // new machines join the second

	mu        sync.Mutex // guards all below
	serial    int
	machines  map[int]*Machine // by the last part of their addresses
	faults    []fault
	processes []*Process
	journal   []Note
}

// New makes an empty lab, which is removed when t ends.
func New(t T) *Lab {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Fatalf("the lab needs root, to make network namespaces and cgroups: run this with sudo")
	}
	l := &Lab{t: t, began: time.Now(), workspace: newWorkspace(), machines: map[int]*Machine{}}
	l.check(sweepWorkspaces(), "remove what a killed run left behind")
	t.Cleanup(l.close)
	l.check(l.workspace.create(), "make the lab's directory and cgroup")
	l.bridge = l.newNamespaces()
	l.check(l.bridge.run(func() error { return createBridge(machineNet) }), "make the bridge")
	return l
}

func (l *Lab) close() {
	if l.t.Failed() {
		l.t.Logf("%s", l.postMortem())
	}
	if err := l.workspace.remove(); err != nil {
		l.t.Errorf("remove the lab: %v", err)
	}
}

// postMortem tells what was done to the lab and what its processes said last.
func (l *Lab) postMortem() string {
	const lines, logs = 25, 20
	l.mu.Lock()
	defer l.mu.Unlock()
	var tails []string
	for _, p := range slices.Backward(l.processes) {
		if tail := p.tail(lines); tail != "" && len(tails) < logs {
			tails = append(tails, fmt.Sprintf("--- the log of %s ends\n%s", p, tail))
		}
	}
	slices.Reverse(tails)
	return strings.Join(slices.Concat(tails, []string{"--- what happened", l.journalText()}), "\n")
}

// SaveLogs copies the journal, and every log that is not empty, to a directory.
func (l *Lab) SaveLogs(dir string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	errs := []error{os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, "journal"), []byte(l.journalText()), 0o600)}
	for _, p := range l.processes {
		log, err := os.ReadFile(p.logFile)
		if len(log) > 0 {
			err = os.WriteFile(filepath.Join(dir, p.host.Name+"."+filepath.Base(p.logFile)), log, 0o600)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// Notef adds a line to the journal that is printed after a failure, and returns
// the time of it.
func (l *Lab) Notef(format string, args ...any) time.Time {
	now := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.journal = append(l.journal, Note{now, fmt.Sprintf(format, args...)})
	return now
}

// Note is a line of the journal.
type Note struct {
	At   time.Time
	Text string
}

// Journal returns what has been done to the lab so far.
func (l *Lab) Journal() []Note {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.journal)
}

func (l *Lab) journalText() string {
	var lines []string
	for _, note := range l.journal {
		lines = append(lines, fmt.Sprintf("%s %7.3fs  %s", note.At.Format("15:04:05.000"), note.At.Sub(l.began).Seconds(), note.Text))
	}
	return strings.Join(lines, "\n")
}

// WriteFile puts a file where all machines see it, and returns its path. An
// older file of that name is replaced in one step.
func (l *Lab) WriteFile(name string, content []byte) string {
	l.t.Helper()
	path := filepath.Join(l.workspace.dir, name)
	l.check(os.MkdirAll(filepath.Dir(path), 0o755), "make a directory for %s", name)
	l.check(os.WriteFile(path+".new", content, 0o600), "write %s", name)
	l.check(os.Rename(path+".new", path), "replace %s", name)
	return path
}

// unique makes a name that the lab has not given out before.
func (l *Lab) unique(name string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.serial++
	return fmt.Sprintf("%s-%d", name, l.serial)
}

// check fails on an error, and says what was being tried.
func (l *Lab) check(err error, format string, args ...any) {
	if err != nil {
		l.t.Helper()
		l.t.Fatalf("%s: %v", fmt.Sprintf(format, args...), err)
	}
}

// program takes the result of a function of package programs.
func (l *Lab) program(path string, err error) string {
	l.t.Helper()
	l.check(err, "get a program")
	return path
}
