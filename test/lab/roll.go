package lab

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"time"

	"github.com/apivip/apivip/test/lab/programs"
)

// Roll is what an operator does in the course of ControlPlane.Roll.
type Roll struct {
	// Clients are paused for the moment in which etcd's leader hands over. Raft
	// drops what is proposed then, through whichever server and balancer.
	Clients Clients
	// Added is called when a new server is ready.
	Added func(*Server)
	// Drain is called before an old server loses its member.
	Drain func(*Server)
	// Removed is called when its machine and its Node are gone.
	Removed func(*Server)
}

// Roll replaces every server, one by one: add a machine, drain an old one, remove
// its member and cut its power. Like Cluster API, it never removes etcd's leader
// but has it hand over first. The leader goes last, so that happens once.
func (cp *ControlPlane) Roll(roll Roll) {
	l := cp.lab
	l.t.Helper()
	for _, old := range append(cp.Followers(), cp.Leader()) {
		added := cp.AddServer(l.NewMachine(l.unique("cp")))
		roll.Added(added)
		if cp.Leader() == old {
			roll.Clients.pauseFor(func() { cp.MoveLeader(added) })
		}
		roll.Drain(old)
		cp.Decommission(old)
		roll.Removed(old)
	}
}

func (clients Clients) pauseFor(f func()) {
	for _, c := range clients {
		c.Freeze()
	}
	time.Sleep(300 * time.Millisecond) // for what they have already sent
	f()
	for _, c := range clients {
		c.Thaw()
	}
}

// ManagedHAProxy is an HAProxy whose servers change through its runtime API,
// with no reload.
type ManagedHAProxy struct {
	*Peer
	lab    *Lab
	socket string
	tuning HAProxyTuning
}

// StartManagedHAProxy is StartHAProxy for one.
func (m *Machine) StartManagedHAProxy(listen netip.AddrPort, backends []netip.AddrPort, tuning HAProxyTuning) *ManagedHAProxy {
	m.lab.t.Helper()
	name := m.lab.unique("haproxy")
	h := &ManagedHAProxy{lab: m.lab, socket: m.path(name + ".sock"), tuning: tuning}
	var servers strings.Builder
	for _, backend := range backends {
		fmt.Fprintf(&servers, "\tserver %s %s\n", backend.Addr(), backend)
	}
	config := fmt.Appendf(nil, "global\n\tstats socket %s level admin\n"+haproxyConfig, h.socket, listen, tuning, &servers)
	h.Peer = m.awaitPeer(m.Start("haproxy", "-db", "-f", m.writeFile(name+".cfg", config)), listen)
	return h
}

// Add puts a server into the rotation.
func (h *ManagedHAProxy) Add(backend netip.AddrPort) {
	h.lab.t.Helper()
	_, settings, _ := strings.Cut(string(h.tuning), "default-server") // which one added at run time does not inherit
	h.order("New server registered.", "add server apiservers/%s %s %s", backend.Addr(), backend, settings)
	h.order("", "enable health apiservers/%s", backend.Addr())
	h.order("", "enable server apiservers/%s", backend.Addr())
}

// Drain keeps new connections from a server.
func (h *ManagedHAProxy) Drain(backend netip.AddrPort) {
	h.lab.t.Helper()
	h.order("", "set server apiservers/%s state drain", backend.Addr())
}

// Cut ends the connections to a server.
func (h *ManagedHAProxy) Cut(backend netip.AddrPort) {
	h.lab.t.Helper()
	h.order("", "shutdown sessions server apiservers/%s", backend.Addr())
}

func (h *ManagedHAProxy) order(want, format string, args ...any) {
	h.lab.t.Helper()
	order := fmt.Sprintf(format, args...)
	conn, err := new(net.Dialer).DialContext(context.Background(), "unix", h.socket)
	h.lab.check(err, "reach %s", h)
	defer conn.Close()
	h.lab.check(conn.SetDeadline(time.Now().Add(patience)), "reach %s", h)
	_, err = fmt.Fprintln(conn, order)
	h.lab.check(err, "tell %s to %s", h, order)
	answer, err := io.ReadAll(conn)
	if err == nil && string(bytes.TrimSpace(answer)) != want {
		err = fmt.Errorf("it answers %q", answer)
	}
	h.lab.check(err, "tell %s to %s", h, order)
	h.lab.Notef("%s: %s", h, order)
}

// ManagedNginx is an nginx that can reload, which takes a master process.
type ManagedNginx struct {
	*Peer
	write func([]netip.AddrPort) string
}

// StartManagedNginx is StartNginx for one.
func (m *Machine) StartManagedNginx(listen netip.AddrPort, backends []netip.AddrPort) *ManagedNginx {
	l := m.lab
	l.t.Helper()
	load, name := l.program(programs.NginxStreamModule()), l.unique("nginx")
	if load != "" {
		load = "load_module " + load + ";"
	}
	n := &ManagedNginx{write: func(backends []netip.AddrPort) string {
		var servers strings.Builder
		for _, backend := range backends {
			fmt.Fprintf(&servers, "server %s;\n", backend)
		}
		config := strings.Replace(nginxConfig, "master_process off;", "", 1)
		return m.writeFile(name+".conf", fmt.Appendf(nil, config, load, m.path(name+".pid"), &servers, listen))
	}}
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
