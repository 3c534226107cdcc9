package lab

import (
	"fmt"
	"net/netip"
	"strings"
	"syscall"

	"github.com/apivip/apivip/test/lab/programs"
)

const nginxConfig = `
%s
daemon off;
master_process %s;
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
// timeout of 1 s and no active check. It stays in one process, because workers
// would outlive a run that is killed.
func (m *Machine) StartNginx(listen netip.AddrPort, backends []netip.AddrPort) *Peer {
	m.lab.t.Helper()
	config := m.writeNginxConfig(m.lab.unique("nginx"), "off", listen, backends)
	return m.awaitPeer(m.Start("nginx", "-e", "stderr", "-c", config), listen)
}

func (m *Machine) writeNginxConfig(name, master string, listen netip.AddrPort, backends []netip.AddrPort) string {
	m.lab.t.Helper()
	load := m.lab.program(programs.NginxStreamModule())
	if load != "" {
		load = "load_module " + load + ";"
	}
	var servers strings.Builder
	for _, backend := range backends {
		fmt.Fprintf(&servers, "server %s;\n", backend)
	}
	return m.writeFile(name+".conf", fmt.Appendf(nil, nginxConfig, load, master, m.path(name+".pid"), &servers, listen))
}

// ManagedNginx is an nginx that can reload, which takes a master process.
type ManagedNginx struct {
	*Peer
	write func([]netip.AddrPort) string
}

// StartManagedNginx is StartNginx for one.
func (m *Machine) StartManagedNginx(listen netip.AddrPort, backends []netip.AddrPort) *ManagedNginx {
	m.lab.t.Helper()
	name := m.lab.unique("nginx")
	n := &ManagedNginx{write: func(backends []netip.AddrPort) string { return m.writeNginxConfig(name, "on", listen, backends) }}
	cmd := m.Command("nginx", "-e", "stderr", "-c", n.write(backends))
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID} // so that the workers die with the master
	n.Peer = m.awaitPeer(m.StartCommand(cmd), listen)
	return n
}

// Reload gives new connections other servers. Open ones stay where they are.
func (n *ManagedNginx) Reload(backends []netip.AddrPort) {
	l := n.host.lab
	l.t.Helper()
	starts := func() int { return strings.Count(n.Log(), "start worker processes") }
	before := starts()
	n.write(backends)
	l.check(syscall.Kill(n.Pid(), syscall.SIGHUP), "reload %s", n)
	n.WaitUntil("reloaded", func() error {
		if starts() == before {
			return fmt.Errorf("it has no workers for %v", backends)
		}
		return nil
	})
}
