package doctor

import (
	"net/http"
	"net/netip"
	"slices"
	"testing"

	"github.com/apivip/apivip/controlplane/host/bootunit"
	"github.com/apivip/apivip/controlplane/host/dns"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
	"github.com/apivip/apivip/test/fakeapi"
)

var (
	cpA        = netip.MustParseAddrPort("192.0.2.11:6443")
	cpB        = netip.MustParseAddrPort("192.0.2.12:6443")
	balancer   = netip.MustParseAddrPort("192.0.2.100:6443")
	loopback   = netip.MustParseAddrPort("127.0.0.1:7445")
	serviceVIP = netip.MustParseAddrPort("10.96.0.1:443")
)

// steering is a node on which these VIPs lead to cpA, the one apiserver.
func steering(t *testing.T, vips ...netip.AddrPort) *facts {
	f := blank()
	f.identity.credentials = fakeapi.NewAuthority(t).Dialer().Credentials
	f.Memory = model.Memory{Steered: true, Backends: []model.Remembered{{Address: cpA, Discovered: true}}}
	f.cluster.backends = []answer{{address: cpA, result: model.Passed}}
	f.cluster.api = api{via: cpA, listed: []netip.AddrPort{cpA}}
	for _, vip := range vips {
		f.Routes = append(f.Routes, model.Route{VIP: vip, Node: []netip.AddrPort{cpA}})
	}
	return f
}

func TestNameThatResolvesToAVIP(t *testing.T) {
	const server = "https://cp.example.com:6443"
	f := steering(t, balancer)
	f.boot.problem = bootunit.ErrNoUnit
	f.identity.kubelet, f.identity.unit = kubeletDialling(server), unit{"kubelet.conf", server}
	f.serviceDial = &answer{address: serviceVIP, result: model.Refused}
	wantText(t, want(t, checkReboot, f, Unchecked), "does not resolve")

	f.cluster.names = map[string]dns.Answer{"cp.example.com": {Addresses: []netip.Addr{cpA.Addr()}}}
	want(t, checkReboot, f, OK)
	want(t, checkFirstBoot, f, OK)

	f.cluster.names["cp.example.com"].Addresses[0] = balancer.Addr()
	want(t, checkReboot, f, Error, problem.BootUnitMissing)
	want(t, checkFirstBoot, f, Warning, problem.FirstBootStuck)
}

func TestOnlyTheUnitsKubeconfigIsASeed(t *testing.T) {
	f := blank()
	f.identity = identity{origin: "admin.conf", server: "https://" + cpA.String()}
	f.serviceDial = &answer{address: serviceVIP, result: model.Refused}
	wantText(t, want(t, checkFirstBoot, f, Warning, problem.FirstBootStuck), "will not have admin.conf")
	f.identity.unit = unit{"kubelet.conf", "https://" + cpB.String()}
	want(t, checkFirstBoot, f, OK)
	f.identity.unit.server = "https://" + loopback.String()
	wantText(t, want(t, checkFirstBoot, f, Error, problem.FirstBootStuck), "kubelet.conf is the VIP")
}

func TestKubeletsOwnVIPIsInTheKernel(t *testing.T) {
	f := steering(t, serviceVIP, loopback)
	f.identity.kubelet = kubeletDialling("https://" + loopback.String())
	want(t, checkHooks, f, OK)
	f.Routes[1].Node = nil
	want(t, checkHooks, f, Error, problem.VIPMissing)

	f.Routes, f.Config.Settings.LoopbackPort = f.Routes[:1], 0
	f.cluster.backends = append(f.cluster.backends, answer{address: loopback, result: model.Refused})
	wantText(t, want(t, checkHooks, f, Error, problem.VIPMissing), "the config has no such VIP")
	f.cluster.backends[1].result = model.Passed // another program has the port
	want(t, checkHooks, f, OK)
}

func TestVIPThatLeadsOnlyToTheDead(t *testing.T) {
	f := steering(t, loopback)
	f.cluster.backends = append(f.cluster.backends, answer{address: cpB, result: model.Refused})
	f.Routes[0].Node = []netip.AddrPort{cpB, cpA}
	want(t, checkBackends, f, Warning, problem.BackendUnreachable)
	f.Routes[0].Pods = []netip.AddrPort{cpB}
	want(t, checkBackends, f, Error, problem.BackendUnreachable, problem.VIPDeadEnd)
	f.Routes[0].Node, f.Routes[0].Pods = []netip.AddrPort{cpB}, nil
	want(t, checkBackends, f, Error, problem.BackendUnreachable, problem.VIPDeadEnd)
}

func TestApiserverThatIsAnExtraVIPToo(t *testing.T) {
	ca := fakeapi.NewAuthority(t)
	good, _ := server(t, ca.Issue("kubernetes"), http.StatusOK, "")
	both, _ := server(t, ca.Issue("kubernetes"), http.StatusInternalServerError, "")
	f := remembering(t, ca, good, both)
	f.Config.Settings.ExtraVIPs = []netip.AddrPort{both}
	f.cluster = surveyCluster(t.Context(), f)
	wantText(t, want(t, checkBackends, f, Warning, problem.BackendUnready), "1 of 2 ready")
	f.Config.Settings.ExtraVIPs, f.now = []netip.AddrPort{good, both}, f.now.AddDate(100, 0, 0)
	f.Memory.Backends = f.Memory.Backends[:1]
	f.cluster = surveyCluster(t.Context(), f)
	r := checkResult{}
	checkCertificates(f, &r)
	if !slices.ContainsFunc(r.findings, func(f Finding) bool { return f.Code == problem.CertificateExpiry.Code }) {
		t.Errorf("its certificate was not judged: %+v", r)
	}
}

func TestLoadBalancerIsNoApiserver(t *testing.T) {
	f := steering(t, loopback)
	f.cluster.seeds = []netip.AddrPort{balancer}
	f.cluster.backends = append(f.cluster.backends, answer{address: balancer, result: model.Passed})
	f.sockets.unprotected = []model.Client{{PID: 7, Command: "kubelet", Address: balancer, Sockets: 1}}
	wantText(t, want(t, checkBackends, f, OK), "1 of 1 ready; not counting "+balancer.String())
	wantText(t, want(t, checkBypass, f, Warning, problem.Bypassing), "may be a load balancer")

	// An apiserver that has dropped out of the slice still counts.
	f.Memory.Backends = append(f.Memory.Backends, model.Remembered{Address: balancer, Discovered: true})
	wantText(t, want(t, checkBackends, f, OK), "2 of 2 ready")
	wantText(t, want(t, checkBypass, f, Warning, problem.Bypassing), "straight to")
}

func TestKubeProxyNeedsSeedsFirst(t *testing.T) {
	f := steering(t, loopback)
	f.sockets.unprotected = []model.Client{{PID: 7, Command: "kube-proxy", Address: cpA, Sockets: 1}}
	wantText(t, want(t, checkBypass, f, Warning, problem.Bypassing), "set seeds in apivip's config first. Then, in the ConfigMap kube-system/kube-proxy, set server to the loopback VIP "+
		"and tls-server-name to kubernetes, and restart kube-proxy")
}
