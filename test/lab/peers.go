package lab

import (
	"context"
	"fmt"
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

// nginx stays in one process, because workers would outlive a run that is killed.
const nginxConfig = `
%s
daemon off;
master_process off;
pid %s;
error_log stderr notice;
events { worker_connections 4096; }
stream {
	upstream apiservers {
		least_conn;
		%s
	}
	server {
		listen %s;
		proxy_pass apiservers;
		proxy_connect_timeout 1s;
		proxy_timeout 10m;
	}
}
`

// StartNginx starts nginx with Kubespray's figures: least connections, a connect
// timeout of 1 s and no active check.
func (m *Machine) StartNginx(listen netip.AddrPort, backends []netip.AddrPort) *Peer {
	l := m.lab
	l.t.Helper()
	load := l.program(programs.NginxStreamModule())
	if load != "" {
		load = "load_module " + load + ";"
	}
	var servers strings.Builder
	for _, backend := range backends {
		fmt.Fprintf(&servers, "server %s;\n", backend)
	}
	name := l.unique("nginx")
	config := m.writeFile(name+".conf", fmt.Appendf(nil, nginxConfig, load, m.path(name+".pid"), &servers, listen))
	return m.awaitPeer(m.Start("nginx", "-e", "stderr", "-c", config), listen)
}

// HAProxyTuning is the part of HAProxy's configuration that notices failures.
type HAProxyTuning string

// The tunings.
const (
	// HAProxyStock has Kubespray's figures.
	HAProxyStock HAProxyTuning = `
		timeout connect 30s
		option httpchk GET /healthz
		default-server check check-ssl verify none inter 15s fall 2 rise 2`
	// HAProxyTuned checks every second, and cuts the connections to a server
	// that it marks down.
	HAProxyTuned HAProxyTuning = `
		timeout connect 1s
		option httpchk GET /readyz
		default-server check check-ssl verify none inter 1s fall 2 rise 3 on-marked-down shutdown-sessions`
	// HAProxyUnchecked is for backends that are not apiservers.
	HAProxyUnchecked HAProxyTuning = `
		timeout connect 30s`
)

const haproxyConfig = `
global
	maxconn 4000
	log stderr format short local0 notice
listen apiservers
	bind %s
	mode tcp
	log global
	balance leastconn
	option redispatch
	retries 5
	timeout client 15m
	timeout server 15m
	%s
%s`

// StartHAProxy starts HAProxy.
func (m *Machine) StartHAProxy(listen netip.AddrPort, backends []netip.AddrPort, tuning HAProxyTuning) *Peer {
	m.lab.t.Helper()
	var servers strings.Builder
	for i, backend := range backends {
		fmt.Fprintf(&servers, "\tserver backend-%d %s\n", i, backend)
	}
	config := m.writeFile(m.lab.unique("haproxy")+".cfg", fmt.Appendf(nil, haproxyConfig, listen, tuning, &servers))
	return m.awaitPeer(m.Start("haproxy", "-db", "-f", config), listen)
}

// StartKubeProxy starts kube-proxy in nftables mode, which makes the Service
// address work for the machine and its pods. It follows the API through one
// server, which a test should leave alone.
func (m *Machine) StartKubeProxy(through *Server) *Peer {
	l, cp := m.lab, through.cp
	l.t.Helper()
	cp.RegisterNode(m, nil)
	m.routesServices = true
	m.routeServices()
	for _, pod := range m.pods {
		if !pod.deleted {
			pod.routeServices()
		}
	}
	cmd := m.Command(l.program(programs.Kubernetes("kube-proxy")),
		"--kubeconfig="+cp.Kubeconfig(through.Backend()),
		"--proxy-mode=nftables",
		"--conntrack-max-per-core=0", // that limit belongs to the real machine
	)
	cmd.Env = append(cmd.Env, "PATH="+filepath.Dir(l.program(programs.System("nft"))))
	return m.awaitPeer(m.StartCommand(cmd), cp.Service())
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
