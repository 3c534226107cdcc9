package loader

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// A backstop is a program that is attached to the root cgroup without a link.
// Cilium before 1.18.17 and 1.19.11, with its socket load balancer off, clears
// the root's hooks as it starts. It cannot detach a link, and would never start.
// A backstop gives way, the links on the children carry on, and the next Attach
// puts it back.
//
// It needs no pin to stay attached, so we pin its program as a record of where to
// look: links/<cgroup id>/<program>_backstop<program id>. The record comes first
// and goes last.
const backstopMark = "_backstop"

// attachBackstop takes the place in the order of the one before it.
func (h hook) attachBackstop(cgroup *os.File, dir string) error {
	id, err := programID(h.program)
	if err != nil {
		return err
	}
	attached, err := attachedTo(cgroup, h.point)
	if err != nil {
		return err
	}
	stem := filepath.Join(dir, h.name+backstopMark)
	own := fmt.Sprint(stem, id)
	records, _ := filepath.Glob(stem + "*") // the pattern is good
	if !slices.Contains(records, own) {
		if err := pinCopy(h.program, own); err != nil {
			return err
		}
	}
	records = slices.DeleteFunc(records, func(record string) bool { return record == own })

	if !slices.Contains(attached, id) {
		options := link.RawAttachProgramOptions{Target: int(cgroup.Fd()), Program: h.program, Attach: h.point, Flags: unix.BPF_F_ALLOW_MULTI}
		if i := slices.IndexFunc(attached, func(old ebpf.ProgramID) bool { return slices.Contains(records, fmt.Sprint(stem, old)) }); i >= 0 {
			old, err := ebpf.NewProgramFromID(attached[i])
			if err != nil {
				return err
			}
			defer old.Close()
			options.Anchor = link.ReplaceProgram(old)
		}
		if err := link.RawAttachProgram(options); err != nil {
			return h.explain(cgroup, err)
		}
	}
	for _, record := range records {
		err = errors.Join(err, removePin(record))
	}
	return err
}

// pinCopy leaves the program's other pins where they are.
func pinCopy(program *ebpf.Program, pin string) error {
	clone, err := program.Clone()
	if err != nil {
		return err
	}
	defer clone.Close()
	return clone.Pin(pin)
}

func programID(program *ebpf.Program) (ebpf.ProgramID, error) {
	info, err := program.Info()
	if err != nil {
		return 0, err
	}
	id, _ := info.ID() // every kernel that has links gives one
	return id, nil
}

// backstopOf reads the name of a record.
func backstopOf(pin string) (h hook, ok bool) {
	name, _, isRecord := strings.Cut(filepath.Base(pin), backstopMark)
	backstops := new(Pins).backstops()
	i := slices.IndexFunc(backstops, func(h hook) bool { return h.name == name })
	if !isRecord || i < 0 {
		return hook{}, false
	}
	return backstops[i], true
}

func (h hook) detachBackstop(record string) error {
	program, err := ebpf.LoadPinnedProgram(record, nil)
	if err != nil {
		return err
	}
	defer program.Close()
	id, err := strconv.ParseUint(filepath.Base(filepath.Dir(record)), 10, 64)
	if err != nil {
		return err
	}
	cgroup, err := openCgroupByID(id)
	if errors.Is(err, unix.ESTALE) {
		return nil // it went with its cgroup
	}
	if err != nil {
		return fmt.Errorf("find the cgroup that it is attached to: %v", err) //nolint:errorlint // this must not pass for a pin that has gone
	}
	defer unix.Close(cgroup)
	return h.detachFrom(cgroup, program)
}

// detachFrom leaves a program that a link holds, or that has been detached already.
func (h hook) detachFrom(cgroup int, program *ebpf.Program) error {
	err := link.RawDetachProgram(link.RawDetachProgramOptions{Target: cgroup, Program: program, Attach: h.point})
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}

// DetachStrays takes off a cgroup the backstops of which dir has no record: its pins
// were deleted by hand, or by a release that knew of no backstops.
func DetachStrays(dir, root string) error {
	cgroup, _, err := openCgroup(root)
	if err != nil {
		return err
	}
	defer cgroup.Close()
	for _, h := range new(Pins).backstops() {
		attached, err := attachedTo(cgroup, h.point)
		if err != nil {
			return err
		}
		for _, id := range attached {
			records, _ := filepath.Glob(filepath.Join(dir, "v*/links/*", fmt.Sprint(h.name, backstopMark, id))) // none, then
			if len(records) > 0 || programName(id) != h.name {
				continue
			}
			program, err := ebpf.NewProgramFromID(id)
			if err == nil {
				err = errors.Join(h.detachFrom(int(cgroup.Fd()), program), program.Close())
			}
			if err != nil {
				return fmt.Errorf("detach %s from %s: %w", h.name, root, err)
			}
		}
	}
	return nil
}

// openCgroupByID returns a descriptor. Any mount of cgroup v2 leads to all cgroups.
func openCgroupByID(id uint64) (int, error) {
	const kernfsHandle = 0xfe
	mounts := append(cgroupMounts("self"), cgroupMounts("1")...)
	if len(mounts) == 0 {
		return -1, errNoCgroup
	}
	mount, err := os.Open(mounts[0])
	if err != nil {
		return -1, err
	}
	defer mount.Close()
	return unix.OpenByHandleAt(int(mount.Fd()), unix.NewFileHandle(kernfsHandle, binary.NativeEndian.AppendUint64(nil, id)), unix.O_RDONLY|unix.O_CLOEXEC)
}
