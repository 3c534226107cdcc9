package kubeconfig

import (
	"errors"
	"fmt"

	"github.com/apivip/apivip/controlplane/host/bootunit"
)

// canRestoreAtBoot fails unless the VIPs would be back before kubelet starts, once enableRestore has run.
func (n Node) canRestoreAtBoot() error {
	host := bootunit.Host{Root: n.Root}
	err := host.RestoresAtBoot()
	if errors.Is(err, bootunit.ErrNoUnit) {
		err = host.CanEnable()
	}
	if errors.Is(err, bootunit.ErrNoUnit) {
		return fmt.Errorf("%w; run the agent with --install-restore, and wait until it is ready", err)
	}
	return err
}

// enableRestore installs the unit that the agent has prepared, if there is one.
func (n Node) enableRestore() error {
	host := bootunit.Host{Root: n.Root}
	if host.CanEnable() != nil {
		return nil //nolint:nilerr // the operator has a unit of their own, or has used --force
	}
	return host.Enable()
}
