package discovery

import (
	"context"
	"net"
	"net/netip"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/apivip/apivip/controlplane/model"
)

const locateEvery = 30 * time.Second

// Locate sends this machine's addresses now and then, until ctx ends. The core uses
// them to recognise an apiserver on this machine.
func Locate(ctx context.Context, send func(model.Event)) {
	wait.UntilWithContext(ctx, func(context.Context) {
		if addresses, err := net.InterfaceAddrs(); err == nil {
			var event model.Located
			for _, address := range addresses {
				if prefix, err := netip.ParsePrefix(address.String()); err == nil {
					event.Addresses = append(event.Addresses, prefix.Addr())
				}
			}
			send(event)
		}
	}, locateEvery)
}
