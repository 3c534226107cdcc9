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

// Debian is a choice of Debian's packages.
type Debian struct {
	Arch     Arch
	Kernel   string // a metapackage, if any
	Packages []string
}

// Root returns a directory with the files of the kernel, and of the packages and all that they need.
// They come from this machine's apt sources. Nothing is installed, and no script of theirs is run.
func (d Debian) Root() (string, error) {
	return once("debian-"+digest(fmt.Append(nil, d)), func(dir string) (string, error) {
		root, work := filepath.Join(dir, "root"), filepath.Join(dir, "partial")
		if exists(root) {
			return root, nil
		}
		unpacked := filepath.Join(work, "root")
		if err := errors.Join(os.RemoveAll(work), os.MkdirAll(filepath.Join(work, "partial"), 0o755), os.MkdirAll(filepath.Join(work, "lists/partial"), 0o755)); err != nil {
			return "", err
		}
		if err := d.download(work); err != nil {
			return "", fmt.Errorf("a guest is made of Debian 12's packages: %w", err)
		}
		if err := errors.Join(unpack(work, unpacked), d.indexModules(unpacked)); err != nil {
			return "", err
		}
		return root, errors.Join(os.Rename(unpacked, root), os.RemoveAll(work))
	})
}

// download asks what a machine with no packages would need.
func (d Debian) download(dir string) error {
	bare := []string{
		"-o", "APT::Architecture=" + string(d.Arch), "-o", "APT::Architectures=" + string(d.Arch), "-o", "Debug::NoLocking=true",
		"-o", "Dir::State::status=/dev/null", "-o", "Dir::State::lists=" + dir + "/lists", "-o", "Dir::Cache=" + dir, "-o", "Dir::Cache::archives=" + dir,
	}
	// The lists may be good enough even if some source cannot be reached.
	_ = run("updating the package lists", aptGet(append(bare, "update")...))
	err := run("downloading the guest's packages", aptGet(slices.Concat(bare, []string{"install", "--download-only", "--no-install-recommends"}, d.Packages)...))
	if err != nil || d.Kernel == "" {
		return err
	}

	// The kernel's dependencies are left out, as they make an initramfs.
	depends, err := exec.Command("apt-cache", append(bare, "depends", "--important", d.Kernel)...).Output()
	_, image, found := strings.Cut(string(depends), "Depends: ")
	if !found {
		return errors.Join(fmt.Errorf("apt knows no kernel behind %s", d.Kernel), err)
	}
	image = strings.Fields(image)[0]
	cmd := aptGet(append(bare, "download", image)...)
	cmd.Dir = dir
	return run("downloading "+image, cmd)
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
	return nil
}

func (d Debian) indexModules(root string) error {
	if d.Kernel == "" {
		return nil
	}
	releases, err := os.ReadDir(filepath.Join(root, "lib/modules"))
	if err != nil {
		return err
	}
	depmod, err := System("depmod")
	if err != nil {
		return err
	}
	return run("indexing the kernel's modules", exec.Command(depmod, "--basedir", root, releases[0].Name()))
}
