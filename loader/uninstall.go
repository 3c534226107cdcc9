package loader

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Uninstall detaches our programs and unpins our maps, of every layout.
// Whatever else is in dir stays. It fails with ErrLocked while an agent runs.
// Connections that are open go on, unless the packet path translates them. It calls
// last once no agent can be running, and before anything is removed.
func Uninstall(dir string, last func()) error {
	if !onFileSystem(dir, unix.BPF_FS_MAGIC) {
		return nil
	}
	lock, err := lockDir(dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	for _, other := range otherLayouts(dir) {
		_ = dropVIPs(dir, other) // only so that no redial is steered; the maps are removed below
	}
	last()

	for _, layout := range numbered(dir, "v") {
		if err := removeLayout(layout); err != nil {
			return err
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

// numbered returns the directories in dir whose name is the prefix and a number.
func numbered(dir, prefix string) []string {
	entries, _ := os.ReadDir(dir) // a directory that is not there has none
	var dirs []string
	for _, entry := range entries {
		number, ok := strings.CutPrefix(entry.Name(), prefix)
		if _, err := strconv.ParseUint(number, 10, 64); ok && err == nil && entry.IsDir() {
			dirs = append(dirs, filepath.Join(dir, entry.Name()))
		}
	}
	return dirs
}

// removeLayout takes the links first, so that no program is left on maps which
// the next agent cannot find.
func removeLayout(layout string) error {
	links := filepath.Join(layout, "links")
	interfaces := filepath.Join(layout, "interfaces")
	for _, dir := range slices.Concat(numbered(links, ""), numbered(interfaces, ""),
		[]string{links, interfaces, filepath.Join(layout, "maps"), layout}) {
		if err := removePins(dir); err != nil {
			return err
		}
	}
	return nil
}

// removePins removes our pins in dir, and dir if that empties it.
func removePins(dir string) error { return removePinsExcept(dir, func(string) bool { return false }) }

func removePinsExcept(dir string, stays func(name string) bool) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), prefix) || stays(entry.Name()) {
			continue
		}
		if err := removePin(filepath.Join(dir, entry.Name())); err != nil {
			return err
		}
	}
	removeIfEmpty(dir)
	return nil
}

// HasPins reports whether dir holds a pin of ours, of any layout.
func HasPins(dir string) (found bool) {
	for _, layout := range numbered(dir, "v") {
		_ = filepath.WalkDir(layout, func(_ string, entry fs.DirEntry, err error) error { // it returns no error
			found = found || err == nil && strings.HasPrefix(entry.Name(), prefix)
			return nil
		})
	}
	return found
}

// holdsPins ignores the files that the kernel puts in a new BPF file system.
func holdsPins(dir string) bool {
	entries, _ := os.ReadDir(dir)
	return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return !strings.HasSuffix(entry.Name(), ".debug") })
}

func removeIfEmpty(dir string) {
	_ = unix.Rmdir(dir) // this fails if the directory is not empty
}
