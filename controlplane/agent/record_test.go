package agent

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/apivip/apivip/controlplane/api/status"
)

func TestABackendIsInUseWhileItHasConnectionsOrGetsDials(t *testing.T) {
	connected, dialled, left := netip.MustParseAddrPort("192.0.2.11:6443"), netip.MustParseAddrPort("192.0.2.12:6443"), netip.MustParseAddrPort("192.0.2.13:6443")
	draft := draftOf(status.Report{
		Backends: []status.Backend{{Address: connected, Connections: 1}, {Address: dialled}, {Address: left}},
		VIPs:     []status.VIP{{Backends: []netip.AddrPort{dialled}}},
	})
	if want := []netip.AddrPort{connected, dialled}; !slices.Equal(draft.InUse, want) {
		t.Errorf("got %v, want %v", draft.InUse, want)
	}
}
