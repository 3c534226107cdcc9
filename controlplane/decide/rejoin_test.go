package decide_test

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/decide"
	"github.com/apivip/apivip/controlplane/model"
)

func TestWhenANodeHasRejoined(t *testing.T) {
	at := func(server string, keys ...string) model.KubeletCluster {
		return model.KubeletCluster{Server: server, Keys: keys}
	}
	memory := model.Memory{
		Cluster:   at("api.test:6443", "ours"),
		Backends:  []model.Remembered{{Address: threeServers.Backends[0]}, {Address: threeServers.Backends[1], Foreign: true}},
		Endpoints: []model.KnownEndpoint{{Address: balancer, Adopted: true}},
	}
	for name, tc := range map[string]struct {
		now            model.KubeletCluster
		dialsVIP, want bool
	}{
		"nothing has changed":                {now: memory.Cluster},
		"the file cannot be read":            {},
		"the CA is being rotated":            {now: at("api.test:6443", "next", "ours")},
		"kubelet is moved to one server":     {now: at(threeServers.Backends[0].String(), "ours")},
		"kubelet is moved to the balancer":   {now: at(balancer.String(), "ours")},
		"kubelet is moved to a VIP":          {now: at("127.0.0.1:7445", "ours"), dialsVIP: true},
		"kubelet on a VIP has a new CA":      {now: at("127.0.0.1:7445", "next"), dialsVIP: true},
		"other keys at the same address":     {now: at("api.test:6443", "theirs"), want: true},
		"the same keys at another address":   {now: at("copy.test:6443", "ours"), want: true},
		"a server that was known as foreign": {now: at(threeServers.Backends[1].String(), "ours"), want: true},
	} {
		if got := decide.Rejoined(memory, tc.now, tc.dialsVIP); got != tc.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
	if decide.Rejoined(model.Memory{Backends: memory.Backends}, at("copy.test:6443", "theirs"), false) {
		t.Error("the state of a release that did not remember kubelet passes for another cluster's")
	}
	if onVIP := decide.NextCluster(memory.Cluster, at("127.0.0.1:7445", "next"), true); !onVIP.Equal(at("api.test:6443", "next")) {
		t.Errorf("on a VIP, %+v is remembered", onVIP)
	}
}

func TestWhatARebootLeavesOfTheVIPs(t *testing.T) {
	service, loopback := netip.MustParseAddrPort("10.96.0.1:443"), defaults.Loopback()[0]
	memory := settle(defaults, threeServers).Memory
	memory.Service = []netip.AddrPort{service}
	restored := func(vip netip.AddrPort, left bool, known ...model.KnownVIP) model.Route {
		now := model.Instant(time.Second)
		memory.VIPs = known
		routes := decide.New(decide.Start{Now: now, Settings: defaults, Memory: memory}).Step(now, decide.AfterReboot(memory, left)).Routes
		return routes[slices.IndexFunc(routes, func(r model.Route) bool { return r.VIP == vip })]
	}

	if !restored(service, false, model.KnownVIP{Address: service, Works: true}).Works {
		t.Error("the Service address worked, and does not pass through")
	}
	if restored(service, false, model.KnownVIP{Address: service, Works: true, Needed: true}).Works {
		t.Error("kubelet is passed to a kube-proxy that it has yet to start")
	}
	kubelets := model.KnownVIP{Address: loopback, Needed: true}
	if len(restored(service, true, kubelets).Node) > 0 || len(restored(loopback, true, kubelets).Node) == 0 {
		t.Error("without kubelet's kubeconfig, only the VIP that kubelet dialled should be restored")
	}
}

func TestASilentBalancerGetsNoDialsWithNoAgent(t *testing.T) {
	works := func(plan model.Plan) bool {
		return plan.Routes[slices.IndexFunc(plan.Routes, func(r model.Route) bool { return r.VIP == balancer })].Works
	}
	answers := model.Inspected{Endpoints: []model.Endpoint{{Address: balancer, Shows: model.ShowsServer, Valid: threeServers.Backends}}}
	silent := model.Inspected{Endpoints: []model.Endpoint{{Address: balancer, Silent: true, Valid: threeServers.Backends}}}
	last, now := settle(adopting(), threeServers, answers, silent), model.Instant(time.Second)
	restarted := decide.New(decide.Start{Now: now, Settings: adopting(), Memory: last.Memory, Inherited: last.Routes}).Step(now, model.Tick{})
	if !works(settle(adopting(), threeServers, answers)) || works(last) || works(restarted) {
		t.Errorf("dials should pass through only while it answers; silent: %v, and after a restart: %v", works(last), works(restarted))
	}
}
