package pinned

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/apivip/apivip/controlplane/boot"
	"github.com/apivip/apivip/controlplane/config"
	"github.com/apivip/apivip/controlplane/disk"
	"github.com/apivip/apivip/controlplane/reload"
	"github.com/apivip/apivip/controlplane/reset"
	"github.com/apivip/apivip/controlplane/state"
	"github.com/apivip/apivip/loader"
)

// kubeletKubeconfigs are where installers put kubelet's. A kubelet that is
// stopped has no socket, and depends on the VIP all the same.
var kubeletKubeconfigs = []string{"/etc/kubernetes/kubelet.conf", "/var/lib/kubelet/kubeconfig"}

// Uninstall removes all of apivip from a node whose file system is at root.
// Unless forced, it refuses while the node's own clients depend on a loopback
// VIP, as nothing else would answer them there.
func (n Node) Uninstall(root string, force bool) error {
	bpffs, stateDir := filepath.Join(root, n.BPFFS), filepath.Join(root, n.StateDir)
	if !force {
		if err := checkDependents(root, bpffs, stateDir); err != nil {
			return fmt.Errorf("%w; point them at an apiserver first, or pass --force", err)
		}
	}
	if err := loader.Uninstall(bpffs); err != nil {
		return err
	}
	return errors.Join(boot.Host{Root: root}.Remove(), state.Remove(stateDir))
}

func checkDependents(root, bpffs, stateDir string) error {
	var dependents []string
	if _, err := os.Stat(stateDir); err == nil { // or else the port is not ours
		cfg, _ := reload.Stored(stateDir) // the defaults will do
		for _, path := range kubeletKubeconfigs {
			if namesLoopback(filepath.Join(root, path), cfg.Settings.Loopback()) {
				dependents = append(dependents, path)
			}
		}
	}

	m, err := loader.Inspect(bpffs)
	if err == nil {
		defer m.Close()
		var users []reset.User
		users, err = reset.Node{Maps: m}.Users(func(vip netip.AddrPort) bool { return vip.Addr().IsLoopback() })
		for _, user := range users {
			dependents = append(dependents, user.String())
		}
	}
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("cannot tell which clients depend on the loopback VIP: %w", err)
	}
	if len(dependents) > 0 {
		return fmt.Errorf("these depend on the loopback VIP: %s", strings.Join(dependents, ", "))
	}
	return nil
}

func namesLoopback(kubeconfig string, vips []netip.AddrPort) bool {
	content, err := disk.Read(kubeconfig)
	if err != nil {
		return false
	}
	file, err := clientcmd.Load(content)
	if err != nil {
		return false
	}
	for _, cluster := range file.Clusters {
		server, _ := config.ParseSeed(cluster.Server) // what is no seed is no VIP
		if slices.ContainsFunc(vips, func(vip netip.AddrPort) bool {
			return server.Port == vip.Port() && (server.Host == vip.Addr().String() || server.Host == "localhost")
		}) {
			return true
		}
	}
	return false
}
