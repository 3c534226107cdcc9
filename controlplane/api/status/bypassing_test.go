package status

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
	"github.com/apivip/apivip/maps"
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
			{Address: nameless, Name: "api.test", Refusal: problem.NameMissing},
			{Address: gateway, Refusal: problem.EndsTLS, Shared: true},
			{Address: b, Refusal: problem.OneServer, Shared: true},
			{Address: held, Refusal: problem.HeldHere},
			{Address: own, Refusal: problem.OwnAPIServer},
		}),
	}
	const unlisted, none = "unlisted", ""
	for _, tc := range []struct {
		client model.Client
		reason string
		remedy string
	}{
		{model.Client{Command: "kubelet", Address: a}, problem.Direct.Code, "apivip kubeconfig"},
		{model.Client{Command: "kube-proxy", Address: a}, problem.Direct.Code, "ConfigMap kube-system/kube-proxy"},
		{model.Client{Command: "cilium-agent", Address: a}, problem.Direct.Code, "k8sServiceHost to 10.96.0.1 and k8sServicePort to 443"},
		{model.Client{Command: "cilium-operator", Address: seed}, problem.Balanced.Code, "k8sServiceHost"},
		{model.Client{Command: "operator", Address: a, InPod: true}, problem.Direct.Code, "kubernetes.default.svc"},
		{model.Client{Command: "k3s-agent", Address: a, Balances: true}, problem.Proxy.Code, none},
		{model.Client{Command: "kube-scheduler", Address: a, ToItself: true}, unlisted, none},
		{model.Client{Command: "kubelet", Address: own, ToItself: true}, unlisted, none},
		{model.Client{Command: "kubelet", Address: nameless}, problem.Balanced.Code, "add api.test to"},
		{model.Client{Command: "kubelet", Address: gateway}, problem.Balanced.Code, none},
		{model.Client{Command: "cilium-agent", Address: gateway}, problem.Balanced.Code, "k8sServiceHost"},
		{model.Client{Command: "machined", Address: adopted, Balances: true}, problem.Proxy.Code, none},
		{model.Client{Command: "kubelet", Address: b}, problem.Direct.Code, none},
		{model.Client{Command: "kubelet", Address: held, ToItself: true}, problem.Balanced.Code, none},
		{model.Client{Command: "containerd", Address: gateway}, unlisted, none},
		{model.Client{Command: "kubectl", Address: adopted}, problem.Early.Code, "restart it"},
		{model.Client{Command: "operator", Address: adopted, InPod: true}, problem.Balanced.Code, "kubernetes.default.svc"},
		{model.Client{Command: "operator", Address: service, InPod: true, LeftAlone: "own_netfilter"}, "own_netfilter", none},
		{model.Client{Command: "operator", Address: service, InPod: true, LeftAlone: "steering_failed"}, "steering_failed", "network policy"},
		{model.Client{Command: "operator", Address: service, Multipath: true}, problem.Multipath.Code, "plain TCP"},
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
	if got := report.Bypassing; len(got) != 2 || got[0].Reason != problem.EachServer.Code || got[0].Remedy != none {
		t.Errorf("a scraper: got %+v", got)
	}
}

func TestEachOutcomeThatLeavesADialAloneHasAMeaning(t *testing.T) {
	for _, outcome := range []maps.Outcome{maps.OwnNetfilter, maps.Nested, maps.SteeringFailed, maps.OutOfScope, maps.Listener, maps.Orphaned, maps.NoBackend} {
		got := LeftAloneOf(map[maps.Outcome]uint64{outcome: 3, maps.Steered: 5})
		if len(got) != 1 || got[0].Reason != string(outcome) || got[0].Dials != 3 || got[0].Meaning == "" {
			t.Errorf("%s: got %+v", outcome, got)
		}
	}
}
