package pinned

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/apivip/apivip/controlplane/boot"
	"github.com/apivip/apivip/controlplane/reload"
	"github.com/apivip/apivip/controlplane/reset"
	"github.com/apivip/apivip/controlplane/state"
	"github.com/apivip/apivip/loader"
)

// Uninstall removes all of apivip from a node whose file system is at root.
func (n Node) Uninstall(root string) error {
	host := boot.Host{Root: root}
	bpffs, stateDir := filepath.Join(root, n.BPFFS), filepath.Join(root, n.StateDir)
	if err := loader.UninstallAfter(bpffs, func() { n.release(bpffs) }); err != nil {
		return err
	}
	return errors.Join(host.Remove(), state.Remove(stateDir))
}

// release cuts the connections that would hang without the packet path. What it
// cannot reach must not keep apivip on the node.
func (n Node) release(bpffs string) {
	table, err := loader.InspectFlows(bpffs)
	if err != nil {
		return
	}
	defer table.Close()
	m, err := loader.Inspect(bpffs)
	if err != nil {
		return
	}
	defer m.Close()
	if n.Cgroup == "" {
		n.Cgroup, _ = loader.LookForCgroup()
	}
	_, _ = table.SetExits(nil), m.LeavePods() // so that a client that dials again gets no new flow
	flows, _ := table.All()
	_ = reset.Node{Maps: m, Cgroup: n.Cgroup, Pins: bpffs}.Release(flows)
}

// CheckRemoval fails with a line for each thing that depends on apivip, and its
// remedy. It changes nothing, and works beside an agent.
func (n Node) CheckRemoval(root string) error {
	host := boot.Host{Root: root}
	bpffs, stateDir := filepath.Join(root, n.BPFFS), filepath.Join(root, n.StateDir)
	var refusals []error
	if kubeconfig := host.KubeletNeeds(reload.StoredVIPs(stateDir)); kubeconfig != "" {
		refusals = append(refusals, fmt.Errorf("kubelet depends on a VIP; on the node, run: %s kubeconfig --revert %s && systemctl restart kubelet",
			boot.Binary, kubeconfig))
	}

	m, err := loader.Inspect(bpffs)
	if err == nil {
		defer m.Close()
		var census reset.Census
		census, err = reset.Node{Maps: m}.Census()
		for _, user := range census.Users(func(vip netip.AddrPort) bool { return vip.Addr().IsLoopback() }) {
			refusals = append(refusals, fmt.Errorf("%s is connected through the VIP %s; point it at an apiserver, or stop it", user, user.VIP))
		}
	}
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("cannot tell which clients depend on the loopback VIP: %w", err)
	}
	return errors.Join(refusals...)
}
