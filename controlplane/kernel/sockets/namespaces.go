package sockets

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/loader"
)

// ErrHidden says that some of the node's processes cannot be seen, and so neither can their
// sockets. No retry would fix that, so it is returned only if nothing else has failed.
var ErrHidden = errors.New("pods' connections cannot be counted or reset from outside the host's PID namespace (hostPID)")

// joinErrors is errors.Join, except that it leaves out ErrHidden if there is any other error.
func joinErrors(errs ...error) error {
	var failures, hidden error
	for _, err := range errs {
		if errors.Is(err, ErrHidden) {
			hidden = err
		} else {
			failures = errors.Join(failures, err)
		}
	}
	return cmp.Or(failures, hidden)
}

// A namespace is a network namespace, known by the processes in it. No
// descriptor is kept between visits, as that would keep a dead pod's namespace alive.
type namespace struct {
	inode uint64
	pids  []int // none for the agent's own
}

func ownNamespace() (inode uint64, err error) { return inodeOf("/proc/thread-self/ns/net") }

// otherNamespaces finds the namespaces of the processes under the node's cgroup. No
// other process can have dialled through our hooks.
func (n Node) otherNamespaces(own uint64) ([]*namespace, error) {
	if n.Cgroup == "" {
		return nil, nil
	}
	var (
		found  []*namespace
		hidden error
	)
	byInode := map[uint64]*namespace{}

	for members := range loader.WalkCgroups(n.Cgroup, nil) {
		for _, pid := range members.PIDs {
			if pid == 0 {
				hidden = ErrHidden
			}
			inode, err := inodeOf(namespacePath(pid))
			if err != nil || inode == own {
				continue
			}
			if byInode[inode] == nil {
				byInode[inode] = &namespace{inode: inode}
				found = append(found, byInode[inode])
			}
			byInode[inode].pids = append(byInode[inode].pids, pid)
		}
	}
	return found, hidden
}

func namespacePath(pid int) string { return fmt.Sprintf("/proc/%d/ns/net", pid) }

func inodeOf(path string) (uint64, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return 0, &os.PathError{Op: "stat", Path: path, Err: err}
	}
	return stat.Ino, nil
}

// visit runs f inside the namespace, or not at all if its processes are gone.
func (n *namespace) visit(f func() error) error {
	for _, pid := range n.pids {
		handle, err := netns.GetFromPath(namespacePath(pid))
		if err != nil {
			continue
		}
		// A process may have moved since it was found. The agent does, whenever its
		// main thread is on such a visit.
		if stat := (unix.Stat_t{}); unix.Fstat(int(handle), &stat) != nil || stat.Ino != n.inode {
			handle.Close()
			continue
		}
		// A goroutine of its own, which takes its thread down with it if that
		// cannot be brought back.
		result := make(chan error)
		go func() { result <- runIn(handle, f) }()
		return errors.Join(<-result, handle.Close())
	}
	return nil
}

func runIn(target netns.NsHandle, f func() error) error {
	runtime.LockOSThread()
	home, err := netns.GetFromPath("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	defer home.Close()
	if err := netns.Set(target); err != nil {
		return fmt.Errorf("enter a pod's network namespace: %w", err)
	}
	err = f()
	if homeErr := netns.Set(home); homeErr != nil {
		return errors.Join(err, fmt.Errorf("leave a pod's network namespace: %w", homeErr))
	}
	runtime.UnlockOSThread()
	return err
}
