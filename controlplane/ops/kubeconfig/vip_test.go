package kubeconfig

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/model"
)

func TestChoice(t *testing.T) {
	vip := func(kind model.VIPKind, address string, backends ...string) status.VIP {
		v := status.VIP{Kind: kind, Address: netip.MustParseAddrPort(address)}
		for _, backend := range backends {
			v.Backends = append(v.Backends, netip.MustParseAddrPort(backend))
		}
		return v
	}
	const four, six = "192.0.2.11:6443", "[2001:db8::b]:6443"
	service, extra := vip(model.ServiceVIP, "10.96.0.1:443", four), vip(model.ExtraVIP, "192.0.2.100:6443", four)
	loopback := func(behind4, behind6 []string) []status.VIP {
		return []status.VIP{service, vip(model.LoopbackVIP, "127.0.0.1:7000", behind4...), vip(model.LoopbackVIP, "[::1]:7000", behind6...)}
	}
	for _, c := range []struct {
		vips         []status.VIP
		server, want string
	}{
		{loopback([]string{four}, []string{four}), six, "127.0.0.1:7000"},
		{loopback(nil, []string{six}), "cp.example.com", "[::1]:7000"},
		{loopback([]string{four}, []string{six}), six, "[::1]:7000"},
		{loopback([]string{four}, []string{six}), "[::1]:7000", "[::1]:7000"},
		{loopback([]string{four}, []string{six}), "cp.example.com", "127.0.0.1:7000"},
		{loopback(nil, nil), four, "has no backend yet"},
		{[]status.VIP{extra, service}, four, "10.96.0.1:443"},
		{[]status.VIP{extra}, four, "no loopback VIP and no Service VIP"},
	} {
		got, err := Node{Report: status.Report{VIPs: c.vips}}.choose("https://"+c.server, theKubelet, false)
		if !strings.Contains(fmt.Sprint(got.Address, err), c.want) {
			t.Errorf("%s among %v: got %v, %v, want %s", c.server, c.vips, got.Address, err, c.want)
		}
	}
	if got, _ := (Node{Report: status.Report{VIPs: loopback([]string{four}, nil)}}).choose(four, anyone, false); got.Address != service.Address {
		t.Errorf("for any other client: got %v, want the Service address", got.Address)
	}
	_, err := Node{Report: status.Report{Mode: model.Observe, VIPs: []status.VIP{service}}}.choose(four, anyone, false)
	wantError(t, err, "mode observe")

	node := Node{Report: status.Report{VIPs: loopback([]string{four}, nil)}}
	same(t, "the VIP of a bootstrap file", must(node.choose(four, theKubelet, true)).Kind, model.ServiceVIP)
}
