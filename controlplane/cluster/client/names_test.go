package client

import (
	"net/netip"
	"testing"
)

func TestALoopbackNameVouchesForNoOtherMachine(t *testing.T) {
	here, there := netip.MustParseAddrPort("127.0.0.1:6443"), netip.MustParseAddrPort("192.0.2.1:6443")
	for name, anywhere := range map[string]bool{"localhost": false, "127.0.0.1": false, "::1": false, "api.example.com": true} {
		if !mayName(name, here) || mayName(name, there) != anywhere {
			t.Errorf("%s: here %t, elsewhere %t", name, mayName(name, here), mayName(name, there))
		}
	}
}
