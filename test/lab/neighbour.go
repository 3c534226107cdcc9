package lab

import (
	"os"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// Manners is how a program shares its hook.
type Manners uint32

// The ways to attach without a link.
const (
	Exclusive   Manners = 0
	Overridable Manners = unix.BPF_F_ALLOW_OVERRIDE
	Shared      Manners = unix.BPF_F_ALLOW_MULTI
)

// connectHook is the one that dials to the lab's control plane pass.
func connectHook() ebpf.AttachType {
	return [...]ebpf.AttachType{IPv4: ebpf.AttachCGroupInet4Connect, IPv6: ebpf.AttachCGroupInet6Connect}[DefaultFamily()]
}

// Neighbour is someone else's connect program. It counts the dials that it sees.
type Neighbour struct {
	lab  *Lab
	seen *ebpf.Map
	// Detach takes it off the hook.
	Detach func()
}

// AttachNeighbour puts a program named "neighbour" on the machine's cgroup.
func (m *Machine) AttachNeighbour(manners Manners) *Neighbour {
	l := m.lab
	l.t.Helper()
	seen, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: 8, MaxEntries: 1})
	l.check(err, "make a neighbour's map")
	l.t.Cleanup(func() { seen.Close() })
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Name: "neighbour", Type: ebpf.CGroupSockAddr, AttachType: connectHook(),
		Instructions: asm.Instructions{
			asm.LoadMapValue(asm.R1, seen.FD(), 0),
			asm.Mov.Imm(asm.R0, 1),
			asm.StoreXAdd(asm.R1, asm.R0, asm.DWord),
			asm.Return(),
		},
	})
	l.check(err, "load a neighbour")
	l.t.Cleanup(func() { program.Close() })

	m.withCgroup(func(cgroup int) error {
		return link.RawAttachProgram(link.RawAttachProgramOptions{
			Target: cgroup, Program: program, Attach: connectHook(), Flags: uint32(manners),
		})
	})
	return &Neighbour{lab: l, seen: seen, Detach: func() {
		m.withCgroup(func(cgroup int) error {
			return link.RawDetachProgram(link.RawDetachProgramOptions{Target: cgroup, Program: program, Attach: connectHook()})
		})
	}}
}

// Seen counts the dials so far.
func (n *Neighbour) Seen() (dials uint64) {
	n.lab.t.Helper()
	n.lab.check(n.seen.Lookup(uint32(0), &dials), "read a neighbour's count")
	return dials
}

// ProgramsOnConnect counts the connect programs on the machine's cgroup itself.
func (m *Machine) ProgramsOnConnect() (count int) {
	m.lab.t.Helper()
	m.withCgroup(func(cgroup int) error {
		result, err := link.QueryPrograms(link.QueryOptions{Target: cgroup, Attach: connectHook()})
		if err == nil {
			count = len(result.Programs)
		}
		return err
	})
	return count
}

func (m *Machine) withCgroup(f func(fd int) error) {
	m.lab.t.Helper()
	cgroup, err := os.Open(m.Cgroup)
	m.lab.check(err, "open the cgroup of %s", m)
	defer cgroup.Close()
	m.lab.check(f(int(cgroup.Fd())), "use the connect hook of %s", m)
}
