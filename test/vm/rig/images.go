package rig

import (
	"os"
	"path/filepath"
	"runtime"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/apivip/apivip/deploy/image"
	"github.com/apivip/apivip/test/lab/programs"
	"github.com/apivip/apivip/test/vm/guest"
)

// SystemImage has the programs of Kubernetes and etcd, with a shell, iptables and curl.
// By itself it only sleeps, so it is the pause image too.
const SystemImage = "localhost/system:test"

var userland = programs.Debian{Arch: programs.AMD64, Packages: []string{"busybox-static", "curl", "dash", "iptables", "kmod", "nftables"}}

// systemImage writes it under these names as well.
func (c *Cluster) systemImage(names []string) (tar string) {
	c.t.Helper()
	dir := c.t.TempDir()
	args := []string{dir, c.must(userland.Root()), c.must(programs.Etcd())}
	for _, program := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"} {
		args = append(args, c.must(programs.Kubernetes(program)))
	}
	c.Shell.Type(`cd "$1"; cp -a "$2" root; shift 2
		install -D -t root/usr/local/bin "$@"
		for family in iptables ip6tables; do for verb in "" -save -restore; do ln -s xtables-nft-multi root/usr/sbin/$family$verb; done; done
		ln -s busybox root/bin/sleep
		tar -C root -cf layer.tar .; rm -r root`, args...)
	layer, err := os.ReadFile(filepath.Join(dir, "layer.tar"))
	c.must("", err)
	built, err := image.Of(static.NewLayer(layer, types.DockerUncompressedLayer), runtime.GOARCH, []string{"/bin/sleep", "1d"})
	c.must("", err)
	tags := map[name.Tag]v1.Image{}
	for _, each := range append(names, SystemImage) {
		tag, err := name.NewTag(each)
		c.must("", err)
		tags[tag] = built
	}
	tar = filepath.Join(dir, "system.tar")
	return c.must(tar, tarball.MultiWriteToFile(tar, tags))
}

// importImages has the disk's own containerd do that here, with no runtime. Under emulation it would take minutes.
func (c *Cluster) importImages(disk guest.Disk) {
	c.t.Helper()
	state := c.t.TempDir()
	config := c.Lab.WriteFile("containerd.toml", []byte(`version = 2
		disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]`))
	socket := filepath.Join(c.laptop.StateDir, "containerd.sock")
	containerd := c.laptop.Start(disk.Path("/usr/bin/containerd"), "--config="+config, "--root="+disk.Path("/var/lib/containerd"), "--state="+state, "--address="+socket)
	defer containerd.Stop()
	for _, tar := range c.images {
		c.laptop.Run(disk.Path("/usr/bin/ctr"), "--address="+socket, "--connect-timeout=1m", "--namespace=k8s.io", "images", "import", tar)
	}
}
