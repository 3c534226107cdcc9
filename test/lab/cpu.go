package lab

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
)

const (
	cpuRootV1 = "/sys/fs/cgroup/cpu"
	// cpuPeriod is the kernel's default, in microseconds. A hundredth of it is the least quota that the kernel allows.
	cpuPeriod = 100_000
)

// LimitCPU gives the process that share of one core, as a container's CPU limit does.
func (p *Process) LimitCPU(percent int) (undo func()) {
	l := p.host.lab
	l.t.Helper()
	name := l.unique("limited")
	dir, limitFile, unlimited := filepath.Join(l.workspace.cpuCgroupV1(), name), "cpu.cfs_quota_us", "-1"
	if _, err := os.Stat(filepath.Join(cpuRootV1, limitFile)); err != nil { // cgroup v2 has the controller
		parent := filepath.Dir(p.host.ProcessCgroup)
		l.check(delegateCPU(l.workspace.cgroup(), parent), "enable the cpu controller above %s", p)
		dir, limitFile, unlimited = filepath.Join(parent, name), "cpu.max", "max"
	}
	write := func(file, value string) error { return os.WriteFile(filepath.Join(dir, file), []byte(value), 0) }
	l.check(errors.Join(
		os.MkdirAll(dir, 0o755),
		write(limitFile, strconv.Itoa(cpuPeriod*percent/100)),
		write("cgroup.procs", strconv.Itoa(p.Pid())),
	), "limit the CPU of %s", p)
	return l.noteFault(func() {
		l.check(ignoreMissing(write(limitFile, unlimited)), "lift the CPU limit of %s", p)
	}, "%s: has %d%% of a core", p, percent)
}

// delegateCPU enables the cpu controller for the children of each cgroup from top down to bottom.
func delegateCPU(top, bottom string) error {
	if bottom != top {
		if err := delegateCPU(top, filepath.Dir(bottom)); err != nil {
			return err
		}
	}
	if err := os.WriteFile(filepath.Join(bottom, "cgroup.subtree_control"), []byte("+cpu"), 0); err != nil {
		return fmt.Errorf("%w; the root cgroup must have enabled it", err)
	}
	return nil
}
