package pinned

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/apivip/apivip/controlplane/boot"
	"github.com/apivip/apivip/controlplane/reload"
	"github.com/apivip/apivip/controlplane/reset"
	"github.com/apivip/apivip/controlplane/state"
	"github.com/apivip/apivip/loader"
)

// Uninstall removes all of apivip from a node whose file system is at root.
// Unless forced, it refuses while kubelet depends on any VIP, or another of the
// node's own clients on a loopback one: nothing else would answer them.
func (n Node) Uninstall(root string, force bool) error {
	host := boot.Host{Root: root}
	bpffs, stateDir := filepath.Join(root, n.BPFFS), filepath.Join(root, n.StateDir)
	if !force {
		if err := checkDependents(host, bpffs, stateDir); err != nil {
			return fmt.Errorf("%w; point them at an apiserver first, or pass --force", err)
		}
	}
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

func checkDependents(host boot.Host, bpffs, stateDir string) error {
	var dependents []string
	if kubeconfig := host.KubeletNeeds(reload.StoredVIPs(stateDir)); kubeconfig != "" {
		dependents = append(dependents, kubeconfig)
	}

	m, err := loader.Inspect(bpffs)
	if err == nil {
		defer m.Close()
		var census reset.Census
		census, err = reset.Node{Maps: m}.Census()
		for _, user := range census.Users(func(vip netip.AddrPort) bool { return vip.Addr().IsLoopback() }) {
			dependents = append(dependents, user.String())
		}
	}
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("cannot tell which clients depend on the loopback VIP: %w", err)
	}
	if len(dependents) > 0 {
		return fmt.Errorf("these depend on the loopback VIP, or on another: %s", strings.Join(dependents, ", "))
	}
	return nil
}
