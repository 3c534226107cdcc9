package programs

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// DebianRoot returns a directory with the files of a kernel, named by its
// metapackage, and of some packages and all that they need. They come from this
// machine's apt sources. Nothing is installed, and no script of theirs is run.
func DebianRoot(kernel string, packages ...string) (string, error) {
	return once(kernel+"-"+digest([]byte(strings.Join(packages, " "))), func(dir string) (string, error) {
		root, work := filepath.Join(dir, "root"), filepath.Join(dir, "partial")
		if exists(root) {
			return root, nil
		}
		debs, unpacked := filepath.Join(work, "debs"), filepath.Join(work, "root")
		if err := errors.Join(os.RemoveAll(work), os.MkdirAll(filepath.Join(debs, "partial"), 0o755)); err != nil {
			return "", err
		}
		// The lists may be good enough even if some source cannot be reached.
		_ = run("updating the package lists", aptGet("update"))
		if err := errors.Join(downloadKernel(debs, kernel), downloadWithDependencies(debs, packages)); err != nil {
			return "", fmt.Errorf("a guest is made of Debian 12's packages: %w", err)
		}
		if err := unpack(debs, unpacked); err != nil {
			return "", err
		}
		return root, errors.Join(os.Rename(unpacked, root), os.RemoveAll(work))
	})
}

// downloadKernel leaves out the kernel's dependencies, which make an initramfs.
func downloadKernel(dir, metapackage string) error {
	depends, err := exec.Command("apt-cache", "depends", "--important", metapackage).Output()
	_, image, found := strings.Cut(string(depends), "Depends: ")
	if !found {
		return errors.Join(fmt.Errorf("apt knows no kernel behind %s", metapackage), err)
	}
	image = strings.Fields(image)[0]
	cmd := aptGet("download", image)
	cmd.Dir = dir
	return run("downloading "+image, cmd)
}

// downloadWithDependencies asks what a machine with no packages would need.
func downloadWithDependencies(dir string, packages []string) error {
	return run("downloading the guest's packages", aptGet(slices.Concat([]string{
		"-o", "Dir::State::status=/dev/null", "-o", "Dir::Cache=" + dir, "-o", "Dir::Cache::archives=" + dir,
		"-o", "Debug::NoLocking=true", "install", "--download-only", "--no-install-recommends",
	}, packages)...))
}

func unpack(debs, root string) error {
	defer announce("unpacking the guest's packages")()
	files, err := filepath.Glob(filepath.Join(debs, "*.deb"))
	if err != nil {
		return err
	}
	for _, file := range files {
		if err := run("unpacking "+filepath.Base(file), exec.Command("dpkg-deb", "--extract", file, root)); err != nil {
			return err
		}
	}
	releases, err := os.ReadDir(filepath.Join(root, "lib/modules"))
	if err != nil {
		return err
	}
	chroot, err := lookPath("chroot")
	if err != nil {
		return err
	}
	return run("indexing the kernel's modules", exec.Command(chroot, root, "/sbin/depmod", releases[0].Name()))
}
