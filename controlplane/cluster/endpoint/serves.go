package endpoint

import (
	"context"
	"net/netip"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
)

// Serves reports whether an address shows a certificate from the cluster's CA. A TCP connection
// would not be enough, because a load balancer with no backend left still accepts it.
func Serves(ctx context.Context, dialer client.Dialer, address netip.AddrPort) bool {
	shown, err := dialer.Chain(ctx, address, client.ServerName)
	return err == nil && (&Inspector{Dialer: dialer}).verifies(shown, model.Trust{})
}

// IsSilent is the cheap part of an inspection: it reports whether a target completes no handshake.
func (in *Inspector) IsSilent(ctx context.Context, target model.Target) bool {
	_, err := in.Dialer.Chain(ctx, target.Address, target.Name)
	return err != nil
}
