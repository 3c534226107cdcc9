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

// fallback is a program that is attached to the root cgroup without a link.
//
// Cilium before 1.18.17 and 1.19.11 clears the root's hooks as it starts, if its socket
// load balancer is off. It cannot detach a link, and would then never start. It can detach
// a fallback. The links on the children carry on, and the next Attach restores the fallback.
//
// Its record is links/<cgroup id>/<program>_backstop<program id>.
type fallback struct {
	hook
	record string   // when attaching, it lacks the program's ID
	cgroup *os.File // needed only for attaching
}

const fallbackMark = "_backstop"

func fallbackAt(pin string) (f fallback, ok bool) {
	name, _, isRecord := strings.Cut(filepath.Base(pin), fallbackMark)
	i := slices.IndexFunc(fallbacks, func(h hook) bool { return h.name == name })
	if !isRecord || i < 0 {
		return f, false
	}
	return fallback{hook: fallbacks[i], record: pin}, true
}

// attach gives the program its predecessor's place in the order of the hook's programs.
func (f fallback) attach(program *ebpf.Program) error {
	id, err := programID(program)
	if err != nil {
		return err
	}
	attached, err := attachedTo(f.cgroup, f.point)
	if err != nil {
		return err
	}
	own := fmt.Sprint(f.record, id)
	records, _ := filepath.Glob(f.record + "*") // the pattern is valid
	if !slices.Contains(records, own) {
		if err := pinRecord(program, own); err != nil {
			return err
		}
	}
	records = slices.DeleteFunc(records, func(record string) bool { return record == own })

	if !slices.ContainsFunc(attached, func(a attachedProgram) bool { return a.id == id }) {
		options := link.RawAttachProgramOptions{Target: int(f.cgroup.Fd()), Program: program, Attach: f.point, Flags: unix.BPF_F_ALLOW_MULTI}
		i := slices.IndexFunc(attached, func(old attachedProgram) bool { return slices.Contains(records, fmt.Sprint(f.record, old.id)) })
		if i >= 0 {
			old, err := ebpf.NewProgramFromID(attached[i].id)
			if err != nil {
				return err
			}
			defer old.Close()
			options.Anchor = link.ReplaceProgram(old)
		}
		if err := link.RawAttachProgram(options); err != nil {
			return f.explain(f.cgroup, err)
		}
	}
	for _, record := range records {
		err = errors.Join(err, removePin(record))
	}
	return err
}

func programID(program *ebpf.Program) (ebpf.ProgramID, error) {
	info, err := program.Info()
	if err != nil {
		return 0, err
	}
	id, _ := info.ID() // every kernel that has links gives one
	return id, nil
}

func (f fallback) detach() error {
	program, err := ebpf.LoadPinnedProgram(f.record, nil)
	if err != nil {
		return err
	}
	defer program.Close()
	id, err := strconv.ParseUint(filepath.Base(filepath.Dir(f.record)), 10, 64)
	if err != nil {
		return err
	}
	cgroup, err := openCgroupByID(id)
	if errors.Is(err, unix.ESTALE) {
		return nil // the cgroup has been removed, and the program with it
	}
	if err != nil {
		return fmt.Errorf("find the cgroup that it is attached to: %v", err) //nolint:errorlint // callers must not mistake this for a missing pin
	}
	defer unix.Close(cgroup)
	return f.detachFrom(cgroup, program)
}

// detachFrom does nothing if a link holds the program, or if it is already detached.
func (h hook) detachFrom(cgroup int, program *ebpf.Program) error {
	err := link.RawDetachProgram(link.RawDetachProgramOptions{Target: cgroup, Program: program, Attach: h.point})
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}

// DetachStrays detaches the fallbacks on a cgroup that have no record in dir. That
// happens when someone deletes the pins by hand.
func DetachStrays(dir, root string) error {
	cgroup, _, err := openCgroup(root)
	if err != nil {
		return err
	}
	defer cgroup.Close()
	for _, h := range fallbacks {
		attached, err := attachedTo(cgroup, h.point)
		if err != nil {
			return err
		}
		for _, a := range attached {
			records, _ := filepath.Glob(filepath.Join(dir, "v*/links/*", fmt.Sprint(h.name, fallbackMark, a.id))) // the pattern is valid
			if len(records) > 0 || a.name != h.name {
				continue
			}
			program, err := ebpf.NewProgramFromID(a.id)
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
	mounts := cgroupMounts()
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
