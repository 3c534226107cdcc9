package endpoint

import (
	"context"
	"net/netip"

	"github.com/apivip/apivip/controlplane/cluster/client"
)

// Serves reports whether an address shows a certificate from the cluster's CA. A connect
// would not be enough: a balancer that has no backend left still accepts one.
func Serves(ctx context.Context, dialer client.Dialer, address netip.AddrPort) bool {
	shown, err := dialer.Chain(ctx, address, client.ServerName)
	return err == nil && (&Inspector{Dialer: dialer}).verifies(shown, Trust{})
}

// IsSilent is the cheap part of an inspection: it reports whether a target completes no handshake.
func (in *Inspector) IsSilent(ctx context.Context, target Target) bool {
	_, err := in.Dialer.Chain(ctx, target.Address, target.Name)
	return err != nil
}
