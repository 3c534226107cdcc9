package loader

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// ownCgroupMount is used on a host that mounts only cgroup v1.
const ownCgroupMount = "/run/apivip/cgroup2"

var errNoCgroup = errors.New("cgroup v2 is not mounted")

// ErrPrivateCgroup says that hooks could reach no process but the agent.
var ErrPrivateCgroup = errors.New("the agent is in a private cgroup namespace and cannot see the node's cgroups: " +
	"run it in the host's PID namespace (hostPID)")

// FindCgroup returns the cgroup v2 directory above all of the node's processes.
//
// That is the root of the hierarchy where it can be seen. Where the node is
// itself a container, it is the top of what the node's init process sees.
func FindCgroup() (string, error) {
	dir, err := LookForCgroup()
	if !errors.Is(err, errNoCgroup) {
		return dir, err
	}
	if err := mountOnEmpty(ownCgroupMount, "cgroup2", ""); err != nil {
		return "", err
	}
	return LookForCgroup()
}

// LookForCgroup is FindCgroup for a caller that must change nothing: it does not
// mount cgroup v2 where that is missing.
func LookForCgroup() (string, error) {
	// Using init's mounts avoids a mount of our own, which would
	// overwrite the options of the whole hierarchy, such as nsdelegate.
	seen := cgroupMounts()
	if len(seen) == 0 {
		return "", errNoCgroup
	}
	if i := slices.IndexFunc(seen, isRootCgroup); i >= 0 {
		return seen[i], nil
	}
	for _, dir := range slices.Backward(seen) {
		if !holdsUs(dir) {
			return dir, nil
		}
	}
	return "", ErrPrivateCgroup
}

// cgroupMounts returns paths to the cgroup2 mounts that this process sees, and then to those that init sees.
func cgroupMounts() []string {
	own, _ := procfs.GetMounts() // an unreadable table counts as empty
	inits, _ := procfs.GetProcMounts(1)
	return append(wholeCgroupMounts("/", own), wholeCgroupMounts("/proc/1/root", inits)...)
}

func wholeCgroupMounts(root string, mounts []*procfs.MountInfo) []string {
	var dirs []string
	for _, m := range mounts {
		// A mount of some cgroup further down has a name in its root.
		whole := strings.Trim(m.Root, "/.") == ""
		dir := filepath.Join(root, m.MountPoint)
		if m.FSType == "cgroup2" && whole && onFileSystem(dir, unix.CGROUP2_SUPER_MAGIC) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// isRootCgroup relies on the kernel giving every cgroup but the root a type.
func isRootCgroup(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, "cgroup.type"))
	return errors.Is(err, os.ErrNotExist)
}

// holdsUs reports whether this process is in the cgroup itself, as it is at the
// top of its own container's cgroup namespace.
func holdsUs(dir string) bool {
	pids, _ := Processes(dir)
	return slices.Contains(pids, os.Getpid())
}

// Processes returns the IDs of the processes in the cgroup itself. A process outside the
// caller's PID namespace has the ID zero.
func Processes(cgroup string) ([]int, error) {
	list, err := os.ReadFile(filepath.Join(cgroup, "cgroup.procs"))
	if err != nil {
		return nil, err
	}
	var pids []int
	for field := range strings.FieldsSeq(string(list)) {
		if pid, err := strconv.Atoi(field); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids, nil
}

// CgroupID returns the kernel's ID for a cgroup, or why nothing can be attached to that directory.
func CgroupID(dir string) (uint64, error) {
	var stat unix.Stat_t
	if err := unix.Stat(dir, &stat); err != nil {
		return 0, fmt.Errorf("open cgroup %s: %w", dir, err)
	}
	if !onFileSystem(dir, unix.CGROUP2_SUPER_MAGIC) {
		return 0, fmt.Errorf("%s is not on a cgroup v2 file system (hybrid hosts have that at /sys/fs/cgroup/unified)", dir)
	}
	return stat.Ino, nil
}

// openCgroup opens a cgroup and returns its ID.
func openCgroup(dir string) (*os.File, uint64, error) {
	id, err := CgroupID(dir)
	if err != nil {
		return nil, 0, err
	}
	f, err := os.Open(dir)
	return f, id, err
}

// Above returns the cgroups above one that can be seen, the nearest first.
func Above(cgroup string) []string {
	var above []string
	for dir := filepath.Dir(cgroup); onFileSystem(dir, unix.CGROUP2_SUPER_MAGIC); dir = filepath.Dir(dir) {
		above = append(above, dir)
	}
	return above
}
