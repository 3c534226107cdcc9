package main

import (
	"flag"
	"net/netip"
	"time"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

const echoPort = 7

var (
	connectTime = measure{"connect + first byte", connectTask, microseconds, timeTaken}
	roundTrip   = measure{"round trip", roundTripTask, microseconds, timeTaken}
	throughput  = measure{"bulk, each way", bulkTask, megabytesPerSecond, func(r reading) float64 { return bulkBytes / r.took.Seconds() }}
	cpuPerGB    = measure{"node CPU per GB", bulkTask, milliseconds, func(r reading) float64 { return r.nodeCPU.Seconds() * 1e9 / bulkBytes }}

	echoRounds = rounds{connectTask: 100, roundTripTask: 100, bulkTask: 25}
)

func datapathFlags(flags *flag.FlagSet) func(lab.T) {
	period := 70 * time.Second
	periodVar(flags, &period)
	return func(t lab.T) { compareDatapaths(t, period) }
}

func compareDatapaths(t lab.T, period time.Duration) {
	l := lab.New(t)
	server := l.NewMachine("server")
	backend := server.StartEcho(server.AddrPort(lab.IPv4, echoPort)).Address
	backends := []netip.AddrPort{backend}
	add := func(name, machine string, address func(*lab.Machine) netip.AddrPort) *path {
		p := newPath(l, name, machine)
		p.meter = echoMeterArgs(address(p.node))
		return p
	}

	viaKubeProxy := add("kube-proxy", "kube-proxy", func(m *lab.Machine) netip.AddrPort { return proxyService(l, m, backend) })
	pinToOneCPU(t)
	vip := model.Route{VIP: lab.Loopback4, Kind: model.LoopbackVIP, Node: backends}
	direct := add("direct", "direct", func(*lab.Machine) netip.AddrPort { return backend })
	again := add("direct again, for the noise", "again", func(*lab.Machine) netip.AddrPort { return backend })
	notVIP := add("not for a VIP, past apivip", "not-vip", func(*lab.Machine) netip.AddrPort { return backend })
	viaVIP := add("apivip", "apivip", func(*lab.Machine) netip.AddrPort { return vip.VIP })
	steer(t, notVIP.node, vip)
	steer(t, viaVIP.node, vip)
	viaNginx := add("nginx", "nginx", func(m *lab.Machine) netip.AddrPort { return m.StartNginx(lab.Loopback4, backends).Address })
	viaHAProxy := add("HAProxy", "haproxy", func(m *lab.Machine) netip.AddrPort {
		return m.StartHAProxy(lab.Loopback4, backends, lab.HAProxyUnchecked).Address
	})
	paths := []*path{direct, again, notVIP, viaVIP, viaKubeProxy, viaNginx, viaHAProxy}

	takeTurns(t, paths, period, echoRounds)

	t.Logf("\nPlain TCP to one echo server across veth, all on one CPU, on Linux %s.", kernelRelease())
	t.Logf("%s", pathsReport(paths, connectTime, roundTrip, throughput, cpuPerGB))
	t.Logf("%s", podsReport(t, l, backend, period/3))
	t.Logf("%s", hooksReport(t, l, server))
	t.Logf("%s", boundsReport(direct, again,
		bound{connectTime, viaVIP, direct, atMost, 1.05},
		bound{connectTime, notVIP, direct, atMost, 1.02},
		bound{roundTrip, viaVIP, direct, atMost, 1.02},
		bound{throughput, viaVIP, direct, atLeast, 0.98},
		bound{cpuPerGB, viaVIP, direct, atMost, 1.02},
	))
}

// podsReport times a pod's connect, for which the hook first looks at the pod.
func podsReport(t lab.T, l *lab.Lab, backend netip.AddrPort, period time.Duration) string {
	add := func(name, machine string, to netip.AddrPort) *path {
		p := newPath(l, name, machine)
		p.from, p.meter = &p.node.NewPod("pod").Host, echoMeterArgs(to)
		skipTimeWait(p.from)
		return p
	}
	backends := []netip.AddrPort{backend}
	vip := model.Route{VIP: lab.ServiceAddress(lab.IPv4), Kind: model.ServiceVIP, Node: backends, Pods: backends}
	direct, again := add("direct", "pod-direct", backend), add("direct again, for the noise", "pod-again", backend)
	viaVIP := add("apivip", "pod-apivip", vip.VIP)
	steer(t, viaVIP.node, vip)

	paths := []*path{direct, again, viaVIP}
	takeTurns(t, paths, period, rounds{connectTask: echoRounds[connectTask]})
	return "From a pod, through its node's masquerade.\n" + pathsReport(paths, connectTime) + "\n" +
		boundsReport(direct, again, bound{connectTime, viaVIP, direct, atMost, 1.05})
}

// proxyService has kube-proxy lead a Service to the backend, and returns its address.
func proxyService(l *lab.Lab, m *lab.Machine, backend netip.AddrPort) netip.AddrPort {
	cp := l.StartControlPlane(lab.ControlPlaneOptions{Servers: 1})
	service := cp.NewService(lab.Namespace, "echo", echoPort, backend.Port())
	service.SetEndpoints(backend)
	m.StartKubeProxy(cp.Servers[0]) // its first rules have every Service
	// The rules stay, and an idle control plane would add to the noise.
	cp.Servers[0].APIServer.Freeze()
	cp.Servers[0].Etcd.Freeze()
	return service.Address
}
