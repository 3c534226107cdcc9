package kubeconfig

import (
	"errors"
	"fmt"

	"github.com/apivip/apivip/controlplane/host/bootunit"
)

// restoresAtBoot fails unless the VIPs would be back before kubelet starts.
func (n Node) restoresAtBoot() error {
	err := bootunit.Host{Root: n.Root}.RestoresAtBoot()
	if errors.Is(err, bootunit.ErrNoUnit) {
		return fmt.Errorf("%w; run the agent with --install-restore", err)
	}
	return err
}
