package local

import (
	"context"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/apivip/apivip/controlplane/host/clock"
	"github.com/apivip/apivip/controlplane/model"
)

// WatchAddresses sends an event for each address that this machine loses, until ctx ends. It leaves out those that
// come and go with pods and Services: link-local addresses, and those that kube-proxy puts on a dummy interface.
func WatchAddresses(ctx context.Context, send func(model.Event)) {
	for again := true; again; again = clock.Sleep(ctx, time.Second) { // a subscription ends if messages are lost
		subscription, cancel := context.WithCancel(ctx)
		updates := make(chan netlink.AddrUpdate)
		if netlink.AddrSubscribe(updates, subscription.Done()) != nil {
			close(updates)
		}
		for update := range updates {
			address, _ := netip.AddrFromSlice(update.LinkAddress.IP)
			if !update.NewAddr && address.IsGlobalUnicast() && !isDummy(update.LinkIndex) {
				send(model.AddressLost{Address: address.Unmap()})
			}
		}
		cancel()
	}
}

func isDummy(index int) bool {
	link, err := netlink.LinkByIndex(index)
	return err == nil && link.Type() == "dummy"
}
