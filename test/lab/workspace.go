package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// workspaces holds a directory for each lab, named after its process.
const workspaces = "/run/apivip-lab"

// workspace is all of a lab that can outlive its process: a tmpfs and a cgroup.
// The directory is made first and removed last, so a sweep can go by it.
type workspace struct{ dir string }

func newWorkspace() workspace {
	return workspace{filepath.Join(workspaces, fmt.Sprintf("%d-%06x", os.Getpid(), rand.N(1<<24)))}
}

// cgroupRoot is where cgroup v2 is mounted, or "".
var cgroupRoot = sync.OnceValue(func() string {
	for _, dir := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		var stat unix.Statfs_t
		if unix.Statfs(dir, &stat) == nil && stat.Type == unix.CGROUP2_SUPER_MAGIC {
			return dir
		}
	}
	return ""
})

func (w workspace) cgroup() string {
	return filepath.Join(cgroupRoot(), "apivip-lab-"+filepath.Base(w.dir))
}

// cpuCgroupV1 exists only where cgroup v1 has the cpu controller, and only once a process has been limited.
func (w workspace) cpuCgroupV1() string { return filepath.Join(cpuRootV1, filepath.Base(w.cgroup())) }

func (w workspace) create() error {
	if cgroupRoot() == "" {
		return errors.New("cgroup v2 is mounted neither at /sys/fs/cgroup nor at /sys/fs/cgroup/unified")
	}
	if err := os.MkdirAll(w.dir, 0o755); err != nil {
		return err
	}
	if err := unix.Mount("apivip-lab", w.dir, "tmpfs", 0, "mode=0755"); err != nil {
		return fmt.Errorf("mount a tmpfs on %s: %w", w.dir, err)
	}
	// What is mounted in here later must show on machines that exist by then.
	if err := unix.Mount("", w.dir, "", unix.MS_SHARED, ""); err != nil {
		return fmt.Errorf("share the mount on %s: %w", w.dir, err)
	}
	return os.Mkdir(w.cgroup(), 0o755)
}

func (w workspace) remove() error {
	if err := removeCgroup(w.cgroup()); err != nil {
		return err
	}
	if err := poll(10*time.Second, func() error { return removeDirs(w.cpuCgroupV1()) }); err != nil {
		return err
	}
	err := unix.Unmount(w.dir, unix.MNT_DETACH)
	if ignoreMissing(err) != nil && !errors.Is(err, unix.EINVAL) { // EINVAL: it is not mounted
		return fmt.Errorf("unmount %s: %w", w.dir, err)
	}
	return os.RemoveAll(w.dir) // an interrupted program may have written here since
}

// sweepWorkspaces removes those whose process is dead.
func sweepWorkspaces() error {
	entries, err := os.ReadDir(workspaces)
	errs := []error{ignoreMissing(err)}
	for _, entry := range entries {
		owner, _, _ := strings.Cut(entry.Name(), "-")
		if pid, err := strconv.Atoi(owner); err == nil && errors.Is(unix.Kill(pid, 0), unix.ESRCH) {
			errs = append(errs, workspace{filepath.Join(workspaces, entry.Name())}.remove())
		}
	}
	return errors.Join(errs...)
}

// emptyCgroup kills every process in and below a cgroup, and sees them gone.
func emptyCgroup(dir string) error {
	return poll(waitLimit, func() error {
		if err := os.WriteFile(filepath.Join(dir, "cgroup.kill"), []byte("1"), 0); err != nil {
			return err
		}
		events, err := os.ReadFile(filepath.Join(dir, "cgroup.events"))
		if err == nil && !strings.Contains(string(events), "populated 0") {
			return fmt.Errorf("processes live on in %s", dir)
		}
		return err
	})
}

// removeCgroup kills what is in a cgroup and removes it, along with the programs
// attached to it. Another process may be doing the same.
func removeCgroup(dir string) error {
	return poll(10*time.Second, func() error {
		_ = os.WriteFile(filepath.Join(dir, "cgroup.kill"), []byte("1"), 0) // if this mattered, the next step fails
		return removeDirs(dir)
	})
}

// removeDirs is os.RemoveAll for cgroups, whose files cannot be removed.
func removeDirs(dir string) error {
	entries, _ := os.ReadDir(dir) // if this mattered, Remove fails
	for _, entry := range entries {
		if entry.IsDir() {
			if err := removeDirs(filepath.Join(dir, entry.Name())); err != nil {
				return err
			}
		}
	}
	return ignoreMissing(os.Remove(dir))
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
