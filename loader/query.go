package loader

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// An attachedProgram is anyone's program on a hook.
type attachedProgram struct {
	id   ebpf.ProgramID
	name string // the kernel may cut it to 15 bytes
}

func (a attachedProgram) ours() bool { return strings.HasPrefix(a.name, prefix) }

// programsAt returns the programs on a hook, in the order in which they run. The target is a
// cgroup's descriptor or an interface's index.
func programsAt(target int, point ebpf.AttachType, flags uint32) (programs []attachedProgram, err error) {
	result, err := link.QueryPrograms(link.QueryOptions{Target: target, Attach: point, QueryFlags: flags})
	if err != nil {
		return nil, err
	}
	for _, attached := range result.Programs {
		programs = append(programs, attachedProgram{attached.ID, programName(attached.ID)})
	}
	return programs, nil
}

// attachedTo returns the programs on a hook of this very cgroup.
func attachedTo(cgroup *os.File, point ebpf.AttachType) ([]attachedProgram, error) {
	return programsAt(int(cgroup.Fd()), point, 0)
}

func programName(id ebpf.ProgramID) string {
	program, err := ebpf.NewProgramFromID(id)
	if err != nil {
		return ""
	}
	defer program.Close()
	info, err := program.Info()
	if err != nil {
		return ""
	}
	return info.Name
}

// overridableAbove returns a cgroup above this one whose program on the hook a
// link here would switch off, or nothing.
func overridableAbove(cgroup string, point ebpf.AttachType) string {
	for _, dir := range Above(cgroup) {
		if attachFlags(dir, point)&unix.BPF_F_ALLOW_OVERRIDE != 0 {
			return dir
		}
	}
	return ""
}

// attachFlags returns the flags of the programs on a cgroup's hook. The ebpf
// package's query leaves them out.
func attachFlags(dir string, point ebpf.AttachType) uint32 {
	cgroup, err := os.Open(dir)
	if err != nil {
		return 0
	}
	defer cgroup.Close()
	query := struct {
		target, point, _, flags uint32
		_                       uint64
		programs, _             uint32
		_                       [4]uint64 // later kernels write here
	}{target: uint32(cgroup.Fd()), point: uint32(point)}
	_, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_PROG_QUERY, uintptr(unsafe.Pointer(&query)), unsafe.Sizeof(query))
	if errno != 0 || query.programs == 0 {
		return 0
	}
	return query.flags
}

// An Occupant is someone else's program on a hook that we use.
type Occupant struct {
	Cgroup string
	Hook   string // such as connect4
	Name   string // the kernel may cut it to 15 bytes
	ID     uint32
	// Alone says that it was attached without BPF_F_ALLOW_MULTI, so that none of
	// ours can go on its cgroup, or below.
	Alone bool
}

// Occupants returns other owners' programs on a cgroup itself, and the hooks there
// that have none of ours.
func Occupants(dir string) (others []Occupant, unhooked []string, err error) {
	cgroup, _, err := openCgroup(dir)
	if err != nil {
		return nil, nil, err
	}
	defer cgroup.Close()

	for _, h := range socketHooks {
		name := strings.TrimPrefix(h.name, prefix)
		attached, queryErr := attachedTo(cgroup, h.point)
		if queryErr != nil {
			err = errors.Join(err, fmt.Errorf("list the programs on %s of %s: %w", name, dir, queryErr))
			continue
		}
		alone := attachFlags(dir, h.point)&unix.BPF_F_ALLOW_MULTI == 0
		for _, program := range attached {
			if !program.ours() {
				others = append(others, Occupant{Cgroup: dir, Hook: name, Name: program.name, ID: uint32(program.id), Alone: alone})
			}
		}
		if !slices.ContainsFunc(attached, attachedProgram.ours) {
			unhooked = append(unhooked, name)
		}
	}
	return others, unhooked, err
}

// cgroupPoints are a cgroup's hooks for sockets and packets. They are more than
// this build uses, as the programs on a node may be another release's.
var cgroupPoints = []ebpf.AttachType{
	ebpf.AttachCGroupInetIngress, ebpf.AttachCGroupInetEgress, ebpf.AttachCGroupSockOps,
	ebpf.AttachCGroupInetSockCreate, ebpf.AttachCgroupInetSockRelease,
	ebpf.AttachCGroupInet4Bind, ebpf.AttachCGroupInet6Bind, ebpf.AttachCGroupInet4PostBind, ebpf.AttachCGroupInet6PostBind,
	ebpf.AttachCGroupInet4Connect, ebpf.AttachCGroupInet6Connect,
	ebpf.AttachCGroupUDP4Sendmsg, ebpf.AttachCGroupUDP6Sendmsg, ebpf.AttachCGroupUDP4Recvmsg, ebpf.AttachCGroupUDP6Recvmsg,
	ebpf.AttachCgroupInet4GetPeername, ebpf.AttachCgroupInet6GetPeername,
	ebpf.AttachCgroupInet4GetSockname, ebpf.AttachCgroupInet6GetSockname,
	ebpf.AttachCGroupGetsockopt, ebpf.AttachCGroupSetsockopt,
}

// A Leftover is one of our programs on a cgroup.
type Leftover struct {
	Name string // the kernel may cut it to 15 bytes
	// Linked says that a pinned link holds this kind of program in place.
	Linked bool
}

// Leftovers returns our programs on a cgroup and on its children.
func Leftovers(cgroup string) ([]Leftover, error) {
	found, err := leftoversOn(cgroup)
	if err != nil {
		return nil, err
	}
	children, err := Children(cgroup)
	for _, child := range children {
		more, childErr := leftoversOn(child)
		found = append(found, more...)
		if !errors.Is(childErr, os.ErrNotExist) { // a child may just have been removed
			err = errors.Join(err, childErr)
		}
	}
	return found, err
}

func leftoversOn(dir string) (found []Leftover, err error) {
	cgroup, _, err := openCgroup(dir)
	if err != nil {
		return nil, err
	}
	defer cgroup.Close()
	for _, point := range cgroupPoints {
		attached, err := attachedTo(cgroup, point)
		if err != nil && !errors.Is(err, unix.EINVAL) { // which says that this kernel has no such hook
			return nil, fmt.Errorf("list the programs on %s: %w", dir, err)
		}
		for _, program := range attached {
			if program.ours() {
				linked := slices.ContainsFunc(slices.Concat(connects, sockops, egress), func(h hook) bool { return strings.HasPrefix(h.name, program.name) })
				found = append(found, Leftover{Name: program.name, Linked: linked})
			}
		}
	}
	return found, nil
}
