package kubeconfig

import (
	"errors"
	"fmt"

	"github.com/apivip/apivip/controlplane/host/boot"
)

// restoresAtBoot fails unless the VIPs would be back before kubelet starts.
func (n Node) restoresAtBoot() error {
	err := boot.Host{Root: n.Root}.RestoresAtBoot()
	if errors.Is(err, boot.ErrNoUnit) {
		return fmt.Errorf("%w; run the agent with --install-restore", err)
	}
	return err
}
