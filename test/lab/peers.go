package lab

import (
	"context"
	"net/netip"
	"path/filepath"
	"strings"
	"time"

	"github.com/apivip/apivip/test/lab/programs"
)

// Peer is one of the things that people use in apivip's place.
type Peer struct {
	*Process
	Address netip.AddrPort // what to dial
}

// StartKubeProxy starts kube-proxy in nftables mode, which makes the Service
// address work for the machine and its pods. It follows the API through one
// server, which a test should leave alone.
func (m *Machine) StartKubeProxy(through *Server) *Peer {
	m.lab.t.Helper()
	return m.StartKubeProxyThrough(through.cp, through.cp.Kubeconfig(through.Backend()))
}

// StartKubeProxyThrough is StartKubeProxy with any kubeconfig.
func (m *Machine) StartKubeProxyThrough(cp *ControlPlane, kubeconfig string) *Peer {
	m.lab.t.Helper()
	cp.RegisterNode(m, nil)
	m.routeServicesForAll()
	return m.awaitPeer(m.StartKubeProxyWith(kubeconfig), cp.Service())
}

// StartKubeProxyWith starts only the process, and does not wait for it.
func (m *Machine) StartKubeProxyWith(kubeconfig string) *Process {
	l := m.lab
	l.t.Helper()
	cmd := m.Command(l.program(programs.Kubernetes("kube-proxy")),
		"--kubeconfig="+kubeconfig,
		"--proxy-mode=nftables",
		"--conntrack-max-per-core=0", // that limit belongs to the real machine
	)
	if strings.HasPrefix(programs.KubernetesVersion(), "1.30.") {
		cmd.Args = append(cmd.Args, "--feature-gates=NFTablesProxyMode=true")
	}
	cmd.Env = append(cmd.Env, "PATH="+filepath.Dir(l.program(programs.System("nft"))))
	return m.StartCommand(cmd)
}

func (m *Machine) awaitPeer(p *Process, address netip.AddrPort) *Peer {
	m.lab.t.Helper()
	p.WaitUntil("taking connections", func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
		defer cancel()
		conn, err := m.DialContext(ctx, "tcp", address.String())
		if err == nil {
			conn.Close()
		}
		return err
	})
	return &Peer{Process: p, Address: address}
}

func (m *Machine) routeServicesForAll() {
	m.lab.t.Helper()
	if m.routesServices {
		return
	}
	m.routesServices = true
	m.routeServices()
	for _, pod := range m.pods {
		if !pod.deleted {
			pod.routeServices()
		}
	}
}
