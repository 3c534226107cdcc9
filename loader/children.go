package loader

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// Children returns the cgroups right below one.
func Children(cgroup string) ([]string, error) {
	entries, err := os.ReadDir(cgroup)
	var children []string
	for _, entry := range entries {
		if entry.IsDir() {
			children = append(children, filepath.Join(cgroup, entry.Name()))
		}
	}
	return children, err
}

// WatchChildren calls changed once it is watching, and then whenever a cgroup
// right below this one comes or goes, until ctx ends.
func WatchChildren(ctx context.Context, cgroup string, changed func()) error {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return fmt.Errorf("watch %s: %w", cgroup, err)
	}
	events := os.NewFile(uintptr(fd), cgroup)
	defer events.Close()
	if _, err := unix.InotifyAddWatch(fd, cgroup, unix.IN_CREATE|unix.IN_DELETE); err != nil {
		return fmt.Errorf("watch %s: %w", cgroup, err)
	}
	defer context.AfterFunc(ctx, func() { events.Close() })()

	for buffer := make([]byte, 4096); err == nil; _, err = events.Read(buffer) {
		changed()
	}
	if ctx.Err() != nil {
		return nil // we closed it
	}
	return fmt.Errorf("watch %s: %w", cgroup, err)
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
