package programs

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// FromDebian returns a file of one of Debian's packages. The package is only
// unpacked, so it starts no service, and what it depends on is not fetched.
func FromDebian(pkg, file string) (string, error) {
	root, err := once("deb-"+pkg, func(dir string) (string, error) {
		root, work := filepath.Join(dir, "root"), filepath.Join(dir, "partial")
		if exists(root) {
			return root, nil
		}
		if err := errors.Join(os.RemoveAll(work), os.Mkdir(work, 0o755)); err != nil {
			return "", err
		}
		download := func() error {
			cmd := aptGet("download", pkg)
			cmd.Dir = work
			return run("downloading "+pkg, cmd)
		}
		if download() != nil {
			// The lists may be good enough even if some source cannot be reached.
			_ = run("updating the package lists", aptGet("update"))
			if err := download(); err != nil {
				return "", err
			}
		}
		debs, err := filepath.Glob(filepath.Join(work, "*.deb"))
		if len(debs) != 1 {
			return "", errors.Join(fmt.Errorf("apt-get left %d packages in %s", len(debs), work), err)
		}
		unpacked := filepath.Join(work, "root")
		if err := run("unpacking "+pkg, exec.Command("dpkg-deb", "--extract", debs[0], unpacked)); err != nil {
			return "", err
		}
		return root, errors.Join(os.Rename(unpacked, root), os.RemoveAll(work))
	})
	if err != nil {
		return "", fmt.Errorf("get %s from Debian's %s: %w", file, pkg, err)
	}
	return filepath.Join(root, file), nil
}
