package main

import (
	"context"
	"flag"
	"fmt"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/lab"
)

var (
	apiMeasures = []measure{
		{"small GET", getTask, microseconds, timeTaken},
		{fmt.Sprintf("LIST of %d MB", listObjects*listObjectBytes/1_000_000), listTask, milliseconds, timeTaken},
		{"write to watch event", watchTask, microseconds, timeTaken},
	}
	apiRounds = rounds{getTask: 40, listTask: 3, watchTask: 40}
)

func apiFlags(flags *flag.FlagSet) func(lab.T) {
	period := 90 * time.Second
	periodVar(flags, &period)
	return func(t lab.T) { compareAPIWork(t, period) }
}

func compareAPIWork(t lab.T, period time.Duration) {
	pinToOneCPU(t)
	l := lab.New(t)
	cp := l.StartControlPlane(lab.ControlPlaneOptions{Servers: 1})
	server := cp.Servers[0]
	fillList(t, cp)
	itself := cp.Kubeconfig(server.Backend())
	add := func(name, machine string, address func(*lab.Machine) netip.AddrPort) *path {
		p := newPath(l, name, machine)
		p.meter = []string{apiMeterCommand, cp.Kubeconfig(address(p.node)), itself}
		return p
	}

	direct := add("direct", "direct", func(*lab.Machine) netip.AddrPort { return server.Backend() })
	again := add("direct again, for the noise", "again", func(*lab.Machine) netip.AddrPort { return server.Backend() })
	viaVIP := add("apivip", "apivip", func(m *lab.Machine) netip.AddrPort {
		agent := m.StartAgent(lab.AgentOptions{Kubeconfig: itself})
		agent.WaitReady()
		agent.WaitState(model.Active, server.Backend())
		return lab.Loopback4
	})
	viaPeers := []*path{
		add("kube-proxy", "kube-proxy", func(m *lab.Machine) netip.AddrPort { return m.StartKubeProxy(server).Address }),
		add("nginx", "nginx", func(m *lab.Machine) netip.AddrPort { return m.StartNginx(lab.Loopback4, cp.Backends()).Address }),
		add("HAProxy", "haproxy", func(m *lab.Machine) netip.AddrPort {
			return m.StartHAProxy(lab.Loopback4, cp.Backends(), lab.HAProxyStock).Address
		}),
	}
	paths := append([]*path{direct, again, viaVIP}, viaPeers...)

	takeTurns(t, paths, period, apiRounds)

	t.Logf("\nClient-go to one kube-apiserver across veth, uncompressed, all on one CPU, on Linux %s.", kernelRelease())
	t.Logf("%s", pathsReport(paths, apiMeasures...))
	var bounds []bound
	for _, m := range apiMeasures {
		for _, peer := range viaPeers {
			bounds = append(bounds, bound{m, viaVIP, peer, atMost, 1})
		}
	}
	t.Logf("%s", boundsReport(direct, again, bounds...))
}

func fillList(t lab.T, cp *lab.ControlPlane) {
	ctx, core := context.Background(), cp.Admin().CoreV1()
	_, err := core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: listNamespace}}, metav1.CreateOptions{})
	for i := 0; i < listObjects && err == nil; i++ {
		_, err = core.ConfigMaps(listNamespace).Create(ctx, &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("object-", i)},
			BinaryData: map[string][]byte{"filling": make([]byte, listObjectBytes)},
		}, metav1.CreateOptions{})
	}
	if err != nil {
		t.Fatalf("create what is to be listed: %v", err)
	}
}
