package loader

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// Uninstall detaches our programs and unpins our maps, of every layout.
// Whatever else is in dir stays. It fails with ErrLocked while an agent runs.
// Connections that are open go on: they need neither.
func Uninstall(dir string) error {
	if !onFileSystem(dir, unix.BPF_FS_MAGIC) {
		return nil
	}
	lock, err := lockDir(dir)
	if err != nil {
		return err
	}
	defer lock.Close()

	for _, pattern := range []string{"v[0-9]*/links/[0-9]*", "v[0-9]*/links", "v[0-9]*/maps", "v[0-9]*"} {
		dirs, err := filepath.Glob(filepath.Join(dir, pattern))
		if err != nil {
			return err
		}
		for _, d := range dirs {
			if err := removePins(d); err != nil {
				return err
			}
		}
	}

	for _, mount := range []string{dir, ownCgroupMount} {
		if mount == standardBPFFS || !isOurMount(mount) || mount == dir && holdsPins(dir) {
			continue
		}
		if err := unix.Unmount(mount, unix.MNT_DETACH); err != nil {
			return fmt.Errorf("unmount %s: %w", mount, err)
		}
		removeIfEmpty(mount)
	}
	removeIfEmpty(dir)
	return nil
}

// removePins removes our pins in dir, and dir if that empties it.
func removePins(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), prefix) {
			continue
		}
		pin := filepath.Join(dir, entry.Name())
		if err := errors.Join(detach(pin), os.Remove(pin)); err != nil {
			return fmt.Errorf("remove %s: %w", pin, err)
		}
	}
	removeIfEmpty(dir)
	return nil
}

// detach takes a link off its hook now. Unpinning alone would do that some time
// later, and not at all while anyone has the link open.
func detach(pin string) error {
	pinned, err := link.LoadPinnedLink(pin, nil)
	if err != nil {
		return nil // a map, which has nothing to detach
	}
	defer pinned.Close()
	return pinned.Detach()
}

// holdsPins looks past the files that the kernel puts in a new BPF file system.
func holdsPins(dir string) bool {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), ".debug") {
			return true
		}
	}
	return false
}

func removeIfEmpty(dir string) {
	_ = unix.Rmdir(dir) // fails just when it should stay
}
