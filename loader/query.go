package loader

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/bpf"
)

// The functions in this file query the kernel, and leave nothing in it.

// TryLoad is CheckKernel, and then has the verifier judge the real programs.
func TryLoad() error {
	if err := CheckKernel(); err != nil {
		return err
	}
	var objects bpf.ApivipObjects
	if err := bpf.LoadApivipObjects(&objects, nil); err != nil {
		return fmt.Errorf("the kernel refuses apivip's programs: %w", err)
	}
	return objects.Close()
}

// CheckCgroup tells why a directory cannot be attached to, whatever is on its hooks.
func CheckCgroup(dir string) error {
	cgroup, _, err := openCgroup(dir)
	if err != nil {
		return err
	}
	return cgroup.Close()
}

// Above returns the cgroups above one that can be seen, the nearest first.
func Above(cgroup string) []string {
	var above []string
	for dir := filepath.Dir(cgroup); onFileSystem(dir, unix.CGROUP2_SUPER_MAGIC); dir = filepath.Dir(dir) {
		above = append(above, dir)
	}
	return above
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

	for _, h := range new(Pins).hooks() {
		name, hooked := strings.TrimPrefix(h.name, prefix), false
		attached, queryErr := attachedTo(cgroup, h.point)
		if queryErr != nil {
			err = errors.Join(err, fmt.Errorf("list the programs on %s of %s: %w", name, dir, queryErr))
			continue
		}
		alone := attachFlags(dir, h.point)&unix.BPF_F_ALLOW_MULTI == 0
		for _, id := range attached {
			if program := programName(id); strings.HasPrefix(program, prefix) {
				hooked = true
			} else {
				others = append(others, Occupant{Cgroup: dir, Hook: name, Name: program, ID: uint32(id), Alone: alone})
			}
		}
		if !hooked {
			unhooked = append(unhooked, name)
		}
	}
	return others, unhooked, err
}
