package loader

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

const (
	// standardBPFFS is shared with every other user of BPF on the machine.
	standardBPFFS = "/sys/fs/bpf"
	// mountSource tells our mounts from others' in the mount table.
	mountSource = "apivip"
)

// ensureBPFFS makes dir a directory on a BPF file system, mounting one if it
// has to.
func ensureBPFFS(dir string) error {
	if !onFileSystem(nearestExisting(dir), unix.BPF_FS_MAGIC) {
		target := dir
		if filepath.Dir(dir) == standardBPFFS {
			target = standardBPFFS
		}
		if err := mountOnEmpty(target, "bpf", "mode=0700"); err != nil {
			return err
		}
	}
	return os.MkdirAll(dir, 0o700)
}

// mountOnEmpty mounts a file system where it hides nothing.
func mountOnEmpty(target, kind, options string) error {
	if err := os.MkdirAll(target, 0o700); err != nil {
		return fmt.Errorf("make a place to mount %s: %w", kind, err)
	}
	entries, err := os.ReadDir(target)
	if err != nil {
		return err
	}
	if len(entries) > 0 {
		return fmt.Errorf("%s is not a %s file system, and mounting one would hide the files in it: move them away, or choose an empty directory", target, kind)
	}
	if err := unix.Mount(mountSource, target, kind, unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", kind, target, err)
	}
	return nil
}

// isOurMount reports whether mountOnEmpty made the mount at dir.
func isOurMount(dir string) bool {
	mounts, _ := procfs.GetMounts() // with no mount table, nothing is known to be ours
	return slices.ContainsFunc(mounts, func(m *procfs.MountInfo) bool { return m.MountPoint == dir && m.Source == mountSource })
}

func nearestExisting(path string) string {
	for {
		_, err := os.Stat(path)
		parent := filepath.Dir(path)
		if !errors.Is(err, fs.ErrNotExist) || parent == path {
			return path
		}
		path = parent
	}
}

func onFileSystem(path string, magic int64) bool {
	var stat unix.Statfs_t
	return unix.Statfs(path, &stat) == nil && stat.Type == magic
}
