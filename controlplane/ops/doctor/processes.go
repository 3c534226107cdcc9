package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/apivip/apivip/loader"
)

type process struct {
	pid    int
	cgroup string
	args   []string // never empty, and never shown: they may hold secrets
}

func (p process) name() string   { return filepath.Base(p.args[0]) }
func (p process) String() string { return fmt.Sprintf("%.40s[%d]", p.name(), p.pid) }

// enables reads a boolean flag as pflag does: the last mention counts.
func (p process) enables(flag string) (on bool) {
	for _, arg := range p.args[1:] {
		if name, value, hasValue := strings.Cut(arg, "="); name == flag {
			parsed, _ := strconv.ParseBool(value)
			on = parsed || !hasValue
		}
	}
	return on
}

// processes are those under the node's cgroup.
type processes struct {
	all     []process
	holdsUs bool
	err     error // why the list may be incomplete
}

func surveyProcesses(ctx context.Context, h hooks) processes {
	if h.cgroup == "" {
		return processes{err: errors.New("there is no cgroup in which to look for processes")}
	}
	found, err := within(ctx, stepLimit, func(context.Context) (processes, error) { return processesUnder(h.cgroup), nil })
	if err != nil {
		found.err = fmt.Errorf("list the processes: %w", err)
	}
	return found
}

func processesUnder(cgroup string) (found processes) {
	for members := range loader.WalkCgroups(cgroup, nil) {
		if errors.Is(members.Err, fs.ErrPermission) { // any other error is from a cgroup that has just gone
			found.err = errors.New("listing the processes " + needsRoot)
		}
		for _, pid := range members.PIDs {
			found.add(pid, members.Cgroup)
		}
	}
	return found
}

func (ps *processes) add(pid int, cgroup string) {
	if pid == 0 {
		ps.err = errors.New("the node's processes cannot be seen without hostPID")
		return
	}
	ps.holdsUs = ps.holdsUs || pid == os.Getpid()
	line, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	switch {
	case len(line) > 0: // a kernel thread has none
		ps.all = append(ps.all, process{pid, cgroup, strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")})
	case err != nil && errors.Is(syscall.Kill(pid, 0), fs.ErrPermission): // the process exists, but /proc hides it
		ps.err = errors.New("listing the processes " + needsRoot)
	}
}

func (ps processes) where(match func(process) bool) []process {
	return slices.DeleteFunc(slices.Clone(ps.all), func(p process) bool { return !match(p) })
}

// sayNone is the summary of a check that found none of the processes it looks for.
func (ps processes) sayNone(r *checkResult) {
	if ps.err != nil {
		r.skip("%v", ps.err)
	} else {
		r.say("none on this node")
	}
}
