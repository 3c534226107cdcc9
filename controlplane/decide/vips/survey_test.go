package vips_test

import (
	"net/netip"
	"testing"

	"github.com/apivip/apivip/controlplane/decide/vips"
	"github.com/apivip/apivip/controlplane/model"
)

func TestAVIPStandsAsideForAProgramThatHoldsItsAddress(t *testing.T) {
	const loopback, floating = "127.0.0.1:7445", "192.0.2.100:6443"
	for _, c := range []struct {
		name, vip string
		kind      model.VIPKind
		shadow    bool
		waits     string
		warnings  int
	}{
		{name: "a listener on loopback", vip: loopback, kind: model.LoopbackVIP, waits: "another program listens there", warnings: 1},
		{name: "a floating address", vip: floating, kind: model.ExtraVIP, waits: "this machine holds the address"},
		{name: "the Service address under IPVS", vip: floating, kind: model.ServiceVIP},
		{name: "an adopted balancer", vip: loopback, kind: model.AdoptedVIP},
		{name: "shadowListeners", vip: loopback, kind: model.LoopbackVIP, shadow: true},
	} {
		vip := netip.MustParseAddrPort(c.vip)
		survey := vips.NewSurvey(model.Memory{VIPs: []model.KnownVIP{{Address: vip, Held: true}}}, nil)
		routes := []model.Route{{VIP: vip, Kind: c.kind, Node: []netip.AddrPort{netip.MustParseAddrPort("192.0.2.1:6443")}}}
		warnings := survey.Apply(routes, model.Settings{ShadowListeners: c.shadow})
		if got := routes[0]; got.Waits != c.waits || (len(got.Node) == 0) != (c.waits != "") || len(warnings) != c.warnings {
			t.Errorf("%s: the route is %+v, with the warnings %v", c.name, got, warnings)
		}
	}
}
