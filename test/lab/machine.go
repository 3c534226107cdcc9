package lab

import (
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Machine is a node on the lab's bridge. Its paths are the same inside and out.
type Machine struct {
	Host
	// Cgroup plays the root cgroup: it is above the machine's processes and pods.
	Cgroup   string
	BPFFS    string // a directory to pin in, on a BPF file system of its own
	StateDir string
	// HostRoot plays / for what apivip installs. It has systemd's directories, and
	// BPFFS and StateDir can be reached through it.
	HostRoot string

	pods           []*Pod
	podCgroup      string // relative to Cgroup
	routesServices bool
}

// NewMachine adds a machine at the next address that none has had.
func (l *Lab) NewMachine(name string) *Machine {
	l.t.Helper()
	return l.NewMachineAt(name, netip.Addr{})
}

// NewMachineAt adds a machine at an address of the lab, such as that of one that
// was destroyed. Its address in the other family ends in the same byte.
func (l *Lab) NewMachineAt(name string, addr netip.Addr) *Machine {
	l.t.Helper()
	m := &Machine{Host: Host{Name: name, lab: l, dir: l.unique(name), subnet: machineNet, paused: new(sync.RWMutex)}}
	m.Cgroup = filepath.Join(l.workspace.cgroup(), m.dir)
	m.ProcessCgroup = filepath.Join(m.Cgroup, "system")
	m.BPFFS, m.StateDir = m.path("bpffs/apivip"), m.path("state")
	l.check(l.claimAddress(m, addr), "find an address for %s", m)
	l.check(os.Mkdir(m.Cgroup, 0o755), "make the cgroup of %s", m)
	m.boot(l.bridge)
	if l.twoNetworks {
		m.joinSecondNetwork()
	}

	mount := filepath.Dir(m.BPFFS)
	l.check(errors.Join(os.Mkdir(m.StateDir, 0o700), os.Mkdir(mount, 0o700)), "make the directories of %s", m)
	m.HostRoot = m.path("root")
	self := filepath.Join(m.HostRoot, m.path(""))
	l.check(errors.Join(
		os.MkdirAll(filepath.Join(m.HostRoot, "etc/systemd/system"), 0o755),
		os.MkdirAll(filepath.Join(m.HostRoot, "run/systemd/system"), 0o755),
		os.MkdirAll(filepath.Dir(self), 0o755),
		os.Symlink(m.path(""), self),
	), "make the root directory of %s", m)
	l.check(unix.Mount("apivip-lab", mount, "bpf", 0, ""), "mount a BPF file system for %s", m)
	l.Notef("%s: new machine at %s and %s", m, m.Addr(IPv4), m.Addr(IPv6))
	return m
}

func (l *Lab) claimAddress(m *Machine, wanted netip.Addr) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for number := firstNumber; number <= lastNumber; number++ {
		holder, used := l.machines[number]
		isWanted := wanted == machineNet.addr(IPv4, number) || wanted == machineNet.addr(IPv6, number)
		if (isWanted && holder == nil) || (!wanted.IsValid() && !used) {
			m.number, l.machines[number] = number, m
			return nil
		}
	}
	if wanted.IsValid() {
		return errors.New(wanted.String() + " is taken, or not one of the lab's")
	}
	return errors.New("all are used up")
}

// WipePins detaches and removes all that is pinned under BPFFS.
func (m *Machine) WipePins() {
	m.lab.t.Helper()
	err := filepath.WalkDir(m.BPFFS, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		pinned, err := link.LoadPinnedLink(path, nil)
		if err != nil {
			return nil // a map or a program
		}
		defer pinned.Close()
		return pinned.Detach() // unpinning alone takes effect at some later time
	})
	m.lab.check(ignoreMissing(err), "detach the links of %s", m)
	m.detachBackstops()
	m.lab.check(os.RemoveAll(m.BPFFS), "remove the pins of %s", m)
	m.lab.Notef("%s: pins wiped", m)
}

// Reboot kills every process on the machine and wipes its pins. Files stay.
func (m *Machine) Reboot() {
	m.lab.t.Helper()
	m.lab.Notef("%s: reboots", m)
	m.killProcesses()
	m.WipePins()
}

// Pause halts every process on the machine and in its pods. Its kernel goes on. To its programs,
// the clock then seems to jump. A program that is started meanwhile waits too, and so does its caller.
func (m *Machine) Pause() (undo func()) {
	m.lab.t.Helper()
	freeze := func(state string) {
		m.lab.check(os.WriteFile(filepath.Join(m.Cgroup, "cgroup.freeze"), []byte(state), 0), "pause or resume %s", m)
	}
	m.paused.Lock()
	resume := sync.OnceFunc(func() {
		defer m.paused.Unlock()
		freeze("0")
	})
	freeze("1")
	return m.lab.noteFault(resume, "%s: paused", m)
}

// Destroy takes the machine away without a word to its peers, and frees its address.
func (m *Machine) Destroy() {
	l := m.lab
	l.t.Helper()
	l.Notef("%s: destroyed", m)
	l.check(l.bridge.run(func() error { return netlink.LinkDel(named(m.port)) }), "cut the link of %s", m)
	m.killProcesses()
	l.check(removeCgroup(m.Cgroup), "remove the cgroup of %s", m)
	for _, pod := range m.pods {
		pod.ns.close()
	}
	m.ns.close()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.machines[m.number] = nil
}

func (m *Machine) killProcesses() {
	l := m.lab
	l.t.Helper()
	l.check(emptyCgroup(m.Cgroup), "kill the processes of %s", m)
	l.mu.Lock()
	processes := l.processes
	l.mu.Unlock()
	for _, p := range processes {
		if strings.HasPrefix(p.host.ProcessCgroup+"/", m.Cgroup+"/") {
			<-p.exited
		}
	}
}

// DetachHooks takes apivip's links off their hooks, and leaves all pins.
func (m *Machine) DetachHooks() {
	l := m.lab
	l.t.Helper()
	pins, err := filepath.Glob(filepath.Join(m.BPFFS, "v*/links/*/*"))
	l.check(err, "find the links of %s", m)
	for _, pin := range pins {
		pinned, err := link.LoadPinnedLink(pin, nil)
		if err != nil {
			continue // the record of a backstop
		}
		l.check(pinned.Detach(), "detach %s", pin)
		pinned.Close()
	}
	m.detachBackstops()
}
