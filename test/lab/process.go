package lab

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/test/lab/programs"
)

// Process is a program that was started on a host. Signals go to its process
// group, and the methods that send one return when they sent it.
type Process struct {
	host    *Host
	name    string
	cmd     *exec.Cmd
	logFile string
	exited  chan struct{}
	err     error // set before exited is closed
}

// Command prepares a program for StartCommand. bpftool, haproxy, nft and nginx
// are installed if they are missing.
func (h *Host) Command(program string, args ...string) *exec.Cmd {
	h.lab.t.Helper()
	cmd := exec.Command(h.lab.program(programs.System(program)), args...)
	// Proxy settings and $KUBECONFIG belong to the world outside.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(setting string) bool {
		return !strings.HasPrefix(setting, "PATH=") && !strings.HasPrefix(setting, "GO")
	})
	cmd.Env = append(cmd.Env, "GORACE=atexit_sleep_ms=0") // or the race detector delays each exit by a second
	return cmd
}

// Start starts a program on the host.
func (h *Host) Start(program string, args ...string) *Process {
	h.lab.t.Helper()
	return h.StartCommand(h.Command(program, args...))
}

// Run runs a program that must succeed, and returns its standard output.
func (h *Host) Run(program string, args ...string) string {
	h.lab.t.Helper()
	output, err := h.Try(program, args...)
	h.lab.check(err, "run %s %s on %s", program, strings.Join(args, " "), h)
	return output
}

// Try runs a program and returns its standard output. The error wraps an
// *exec.ExitError and has what the program wrote to standard error.
func (h *Host) Try(program string, args ...string) (string, error) {
	h.lab.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := h.Command(program, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := h.StartCommand(cmd).Wait(); err != nil {
		return stdout.String(), fmt.Errorf("%w: %s", err, bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout.String(), nil
}

// StartCommand starts cmd in the host's namespaces and cgroup. Output that cmd
// does not direct elsewhere goes to the process's log.
func (h *Host) StartCommand(cmd *exec.Cmd) *Process {
	l := h.lab
	l.t.Helper()
	p := &Process{host: h, name: filepath.Base(cmd.Path), cmd: cmd, exited: make(chan struct{})}
	p.logFile = h.path(l.unique(p.name) + ".log")
	log, err := os.OpenFile(p.logFile, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	l.check(err, "make a log for %s", p)
	defer log.Close()
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	if cmd.Stderr == nil {
		cmd.Stderr = log
	}

	cgroup, err := os.Open(h.ProcessCgroup)
	l.check(err, "open the cgroup for %s", p)
	defer cgroup.Close()
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(cgroup.Fd())
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	cmd.SysProcAttr.Setpgid = true // also keeps Ctrl-C for us to handle
	h.paused.RLock()
	err = h.ns.run(cmd.Start)
	h.paused.RUnlock()
	l.check(err, "start %s", p)

	go func() {
		p.err = cmd.Wait()
		close(p.exited)
	}()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.processes = append(l.processes, p)
	return p
}

func (p *Process) String() string { return p.name + " on " + p.host.Name }

// Pid returns the process ID.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Running reports whether the process has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Wait waits for the process to exit, and returns what exec.Cmd.Wait does.
func (p *Process) Wait() error {
	p.host.lab.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(waitLimit):
		p.host.lab.t.Fatalf("%s has not exited after %v", p, waitLimit)
	}
	return p.err
}

// Signal sends a signal and does not wait.
func (p *Process) Signal(signal syscall.Signal) time.Time {
	p.host.lab.t.Helper()
	p.mustRun()
	sent := p.host.lab.Notef("%s: %s", p, unix.SignalName(signal))
	p.host.lab.check(unix.Kill(-p.Pid(), signal), "signal %s", p)
	return sent
}

// Stop sends SIGTERM and waits for the exit. An apiserver with open watches
// takes a minute over it: use Signal to go on meanwhile.
func (p *Process) Stop() time.Time {
	p.host.lab.t.Helper()
	return p.end(syscall.SIGTERM)
}

// Kill sends SIGKILL and waits for the exit.
func (p *Process) Kill() time.Time {
	p.host.lab.t.Helper()
	return p.end(syscall.SIGKILL)
}

func (p *Process) end(signal syscall.Signal) time.Time {
	p.host.lab.t.Helper()
	sent := p.Signal(signal)
	_ = p.Wait() // whoever cares how it ended can ask Wait again
	return sent
}

// SetNiceness counts from our own.
func (p *Process) SetNiceness(niceness int) {
	if priority, err := unix.Getpriority(unix.PRIO_PROCESS, 0); err == nil {
		_ = unix.Setpriority(unix.PRIO_PGRP, p.Pid(), 20-priority+niceness) // whoever waits for it will see that it has exited
	}
}

// Freeze halts the process. Its kernel goes on accepting and acknowledging.
func (p *Process) Freeze() time.Time {
	p.host.lab.t.Helper()
	sent := p.Signal(syscall.SIGSTOP)
	p.WaitUntil("halted", func() error {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Pid()))
		if err == nil && !bytes.Contains(status, []byte("(stopped)")) {
			return fmt.Errorf("its status is\n%s", status)
		}
		return err
	})
	return sent
}

// Thaw undoes Freeze.
func (p *Process) Thaw() time.Time {
	p.host.lab.t.Helper()
	return p.Signal(syscall.SIGCONT)
}

// ExhaustFiles lets the process open no more files or sockets, as if a leak had taken all that it may have.
func (p *Process) ExhaustFiles() (undo func()) {
	l := p.host.lab
	l.t.Helper()
	var usual unix.Rlimit
	l.check(unix.Prlimit(p.Pid(), unix.RLIMIT_NOFILE, nil, &usual), "read the limits of %s", p)
	l.check(unix.Prlimit(p.Pid(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: usual.Max}, nil), "limit the files of %s", p)
	return l.noteFault(func() {
		if p.Running() {
			l.check(unix.Prlimit(p.Pid(), unix.RLIMIT_NOFILE, &usual, nil), "lift the limit of %s", p)
		}
	}, "%s: can open no files", p)
}

// WaitUntil waits for check to return nil, and fails at once if the process exits.
func (p *Process) WaitUntil(state string, check func() error) {
	p.host.lab.t.Helper()
	p.host.lab.check(poll(waitLimit, func() error {
		p.host.lab.t.Helper()
		p.mustRun()
		return check()
	}), "%s is not %s after %v", p, state, waitLimit)
}

func (p *Process) mustRun() {
	p.host.lab.t.Helper()
	if !p.Running() {
		p.host.lab.t.Fatalf("%s has exited (%v):\n%s", p, p.cmd.ProcessState, p.tail(10))
	}
}

// Log returns what the process has written so far.
func (p *Process) Log() string {
	p.host.lab.t.Helper()
	log, err := os.ReadFile(p.logFile)
	p.host.lab.check(err, "read the log of %s", p)
	return string(log)
}

// Logs returns what every run of a program on the host has written so far.
func (h *Host) Logs(program string) (logs string) {
	h.lab.t.Helper()
	h.lab.mu.Lock()
	processes := h.lab.processes
	h.lab.mu.Unlock()
	for _, p := range processes {
		if p.host == h && p.name == program {
			logs += p.Log()
		}
	}
	return logs
}

func (p *Process) tail(count int) string {
	log, _ := os.ReadFile(p.logFile) // a failure is being reported already
	lines := strings.Split(strings.TrimSpace(string(log)), "\n")
	lines = lines[max(0, len(lines)-count):]
	for i, line := range lines {
		lines[i] = fmt.Sprintf("%.300s", line)
	}
	return strings.Join(lines, "\n")
}

// Daemon is a program that can be started again. Its Process is the latest one.
type Daemon struct {
	*Process
	start func() *Process
}

// Start starts the program as it was started before. It does not wait for it.
func (d *Daemon) Start() {
	if d.Process != nil && d.Running() {
		d.host.lab.t.Helper()
		d.host.lab.t.Fatalf("%s is running already", d.Process)
	}
	d.Process = d.start()
	d.host.lab.Notef("%s: started", d.Process)
}

// Restart stops the program, if it is running, and starts it.
func (d *Daemon) Restart() {
	d.host.lab.t.Helper()
	if d.Running() {
		d.Stop()
	}
	d.Start()
}
