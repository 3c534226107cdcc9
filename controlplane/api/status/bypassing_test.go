package status

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/apivip/apivip/controlplane/model"
)

func TestEachUnprotectedClientHasItsReasonAndRemedy(t *testing.T) {
	at := netip.MustParseAddrPort
	a, b, service, adopted := at("192.0.2.1:6443"), at("192.0.2.2:6443"), at("10.96.0.1:443"), at("192.0.2.100:6443")
	nameless, gateway, seed, own := at("192.0.2.101:6443"), at("192.0.2.102:443"), at("192.0.2.103:6443"), at("127.0.0.1:6443")
	servers, held := []netip.AddrPort{a, b}, at("192.0.2.104:8443")
	report := Report{
		Mode:     model.Evict,
		Backends: []Backend{{Address: a, Node: "a", State: model.Active}, {Address: b, Node: "b", State: model.Active}, {Address: seed, State: model.Standby}},
		VIPs: []VIP{
			{Address: service, Kind: model.ServiceVIP, Backends: servers, PodBackends: servers},
			{Address: adopted, Kind: model.AdoptedVIP, Backends: servers},
		},
		Endpoints: EndpointsOf([]model.Adoption{
			{Address: adopted},
			{Address: nameless, Name: "api.test", Refusal: model.NameMissing},
			{Address: gateway, Refusal: model.EndsTLS, Shared: true},
			{Address: b, Refusal: model.OneServer, Shared: true},
			{Address: held, Refusal: model.HeldHere},
			{Address: own, Refusal: model.OwnAPIServer},
		}),
	}
	const unlisted, none = Reason("unlisted"), ""
	for _, tc := range []struct {
		client model.Client
		reason Reason
		remedy string
	}{
		{model.Client{Command: "kubelet", Address: a}, Direct, "apivip kubeconfig"},
		{model.Client{Command: "kube-proxy", Address: a}, Direct, "ConfigMap kube-system/kube-proxy"},
		{model.Client{Command: "cilium-agent", Address: a}, Direct, "k8sServiceHost to 10.96.0.1 and k8sServicePort to 443"},
		{model.Client{Command: "cilium-operator", Address: seed}, Balanced, "k8sServiceHost"},
		{model.Client{Command: "operator", Address: a, InPod: true}, Direct, "kubernetes.default.svc"},
		{model.Client{Command: "k3s-agent", Address: a, Balances: true}, Proxy, none},
		{model.Client{Command: "kube-scheduler", Address: a, ToItself: true}, unlisted, none},
		{model.Client{Command: "kubelet", Address: own, ToItself: true}, unlisted, none},
		{model.Client{Command: "kubelet", Address: nameless}, Balanced, "add api.test to"},
		{model.Client{Command: "kubelet", Address: gateway}, Balanced, none},
		{model.Client{Command: "cilium-agent", Address: gateway}, Balanced, "k8sServiceHost"},
		{model.Client{Command: "machined", Address: adopted, Balances: true}, Proxy, none},
		{model.Client{Command: "kubelet", Address: b}, Direct, none},
		{model.Client{Command: "kubelet", Address: held, ToItself: true}, Balanced, none},
		{model.Client{Command: "containerd", Address: gateway}, unlisted, none},
		{model.Client{Command: "kubectl", Address: adopted}, Early, "restart it"},
		{model.Client{Command: "operator", Address: adopted, InPod: true}, Balanced, "kubernetes.default.svc"},
		{model.Client{Command: "operator", Address: service, InPod: true, LeftAlone: "own_netfilter"}, "own_netfilter", none},
		{model.Client{Command: "operator", Address: service, InPod: true, LeftAlone: "steering_failed"}, "steering_failed", "network policy"},
		{model.Client{Command: "operator", Address: service, Multipath: true}, Multipath, "plain TCP"},
	} {
		tc.client.PID = 7
		got := Bypasser{Reason: unlisted, Meaning: "-"}
		if report.SetBypassing([]model.Client{tc.client}); len(report.Bypassing) > 0 {
			got = report.Bypassing[0]
		}
		if got.Reason != tc.reason || got.Meaning == "" || !strings.Contains(got.Remedy, tc.remedy) || tc.remedy == none && got.Remedy != none {
			t.Errorf("%+v: got %+v, want %s and the remedy %q", tc.client, got, tc.reason, tc.remedy)
		}
	}

	report.SetBypassing([]model.Client{{PID: 7, Command: "prometheus", Address: a}, {PID: 7, Command: "prometheus", Address: b}})
	if got := report.Bypassing; len(got) != 2 || got[0].Reason != EachServer || got[0].Remedy != none {
		t.Errorf("a scraper: got %+v", got)
	}
}
