package guest

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/apivip/apivip/test/lab/programs"
)

// System is what a guest runs.
type System programs.Debian

// The systems. Debian's cloud kernels have NVMe and ext4 built in, and so boot with no initramfs.
var (
	Linux61    = System{Arch: programs.AMD64, Kernel: "linux-image-cloud-amd64", Packages: packages}
	Linux612   = System{Arch: programs.AMD64, Kernel: "linux-image-6.12-cloud-amd64", Packages: packages}
	Linux61Arm = System{Arch: programs.ARM64, Kernel: "linux-image-cloud-arm64", Packages: packages}
)

var packages = []string{
	"base-files", "base-passwd", "bpftool", "busybox-static", "containerd", "containernetworking-plugins",
	"dash", "iproute2", "iptables", "kmod", "mount", "nftables", "runc", "systemd", "util-linux",
}

//go:embed root
var ownFiles embed.FS

// With returns the system with more packages.
func (s System) With(more ...string) System {
	s.Packages = slices.Concat(s.Packages, more)
	return s
}

// Root returns the directory that a guest's files start from. Do not change it.
func (s System) Root() (string, error) { return programs.Debian(s).Root() }

// Disk is the root file system of a guest that has yet to boot.
type Disk struct {
	guest *Guest
	dir   string
}

// Path returns where a file of the disk is on this machine.
func (d Disk) Path(path string) string { return filepath.Join(d.dir, path) }

// Copy puts a file of this machine on the disk.
func (d Disk) Copy(from, to string) {
	d.guest.t.Helper()
	d.guest.host.Run("install", "-D", from, filepath.Join(d.dir, to))
}

// Write puts a file on the disk.
func (d Disk) Write(path, content string) {
	d.guest.t.Helper()
	path = filepath.Join(d.dir, path)
	d.guest.must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)))
}

// Add puts a directory of files on the disk, as its root. They replace
// those of the packages.
func (d Disk) Add(files fs.FS, dir string) {
	d.guest.t.Helper()
	tree, err := fs.Sub(files, dir)
	d.guest.must(err)
	d.guest.must(fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(tree, path)
		d.Write(path, string(content))
		return err
	}))
}

// Enable makes a systemd unit start at boot. It takes the unit's path.
func (d Disk) Enable(unit string) {
	d.guest.t.Helper()
	d.Link(unit, "/etc/systemd/system/multi-user.target.wants/"+filepath.Base(unit))
}

// Link makes a symbolic link, and leaves a file that exists alone.
func (d Disk) Link(target, path string) {
	d.guest.t.Helper()
	path = filepath.Join(d.dir, path)
	d.guest.must(os.MkdirAll(filepath.Dir(path), 0o755))
	if err := os.Symlink(target, path); !errors.Is(err, fs.ErrExist) {
		d.guest.must(err)
	}
}

// format makes the disk image in the lab's directory, so that it goes with the lab.
func (g *Guest) format(root string, fill func(Disk)) (image string) {
	g.t.Helper()
	d := Disk{g, filepath.Join(g.host.StateDir, "root")}
	g.host.Run("cp", "-a", root, d.dir)
	d.configure()
	fill(d)
	image = filepath.Join(g.host.StateDir, "disk")
	g.host.Run("mkfs.ext4", "-q", "-E", "lazy_itable_init=0", "-d", d.dir, image, "4G")
	g.must(os.RemoveAll(d.dir))
	return image
}

// configure stands in for the packages' scripts and for an installer.
func (d Disk) configure() {
	g := d.guest
	g.t.Helper()
	d.Copy(filepath.Join(d.dir, "usr/share/base-passwd/passwd.master"), "/etc/passwd")
	d.Copy(filepath.Join(d.dir, "usr/share/base-passwd/group.master"), "/etc/group")
	d.Write("/etc/machine-id", fmt.Sprintf("%032x\n", []byte(g.tap.HardwareAddr)))
	d.Write("/etc/hostname", g.Name+"\n")
	d.Write("/etc/hosts", "127.0.0.1 localhost\n::1 localhost\n")
	d.Write("/etc/resolv.conf", "")
	d.Write("/etc/guest", fmt.Sprintf("PREFIX=%s\nSHELL_ADDRESS=%s\n", g.tap.Address, g.shell()))

	for _, family := range []string{"iptables", "ip6tables"} {
		for _, verb := range []string{"", "-save", "-restore"} {
			d.Link("xtables-nft-multi", "/usr/sbin/"+family+verb)
		}
	}
	g.must(os.RemoveAll(filepath.Join(d.dir, "var/run")))
	d.Link("/run", "/var/run")

	shell, err := g.system.Arch.Build("test/vm/cmd/guestshell")
	g.must(err)
	d.Copy(shell, "/usr/local/bin/guestshell")
	d.Add(ownFiles, "root")
	d.Enable("/etc/systemd/system/guestshell.service")
	// These wait for udev or D-Bus, which the guest lacks.
	for _, unit := range []string{"getty.target", "systemd-logind.service"} {
		d.Link("/dev/null", "/etc/systemd/system/"+unit)
	}
}
