package loader

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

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
