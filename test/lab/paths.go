package lab

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// DropSYNs has the server's machine drop each new connection to the apiserver, and serve those that
// it has. It stands in for a full conntrack table, so dials from the machine itself and from
// Server.Admin are dropped too.
func (s *Server) DropSYNs() (undo func()) {
	l := s.lab
	l.t.Helper()
	table := strings.ReplaceAll(l.unique("syns"), "-", "_")
	l.check(s.ns.nft(fmt.Sprintf(`
		table inet %s {
			chain input { type filter hook input priority 0; tcp dport %d tcp flags & (syn | ack) == syn drop; }
		}`, table, APIServerPort)), "have %s drop SYNs", s)
	return l.noteFault(func() { l.check(s.ns.nft("delete table inet "+table), "have %s accept SYNs", s) }, "%s: drops new connections", s)
}

// DropLargePackets drops the IP packets of more than that many bytes that the machine sends to the others.
func (m *Machine) DropLargePackets(over int, to ...*Machine) (undo func()) {
	m.lab.t.Helper()
	return m.lab.drop(m.towards(to, fmt.Sprint("meta length > ", over)), "%s: packets over %d bytes to %v are lost", m, over, to)
}

// LosePackets drops that share of the packets that the machine sends to the others.
func (m *Machine) LosePackets(percent int, to ...*Machine) (undo func()) {
	m.lab.t.Helper()
	return m.lab.drop(m.towards(to, fmt.Sprint("numgen random mod 100 <= ", percent-1)), "%s: %d%% of its packets to %v are lost", m, percent, to)
}

// towards matches the packets from the machine to the others that meet a condition.
func (m *Machine) towards(others []*Machine, condition string) (matches []string) {
	m.lab.t.Helper()
	if len(others) == 0 {
		m.lab.t.Fatalf("break a path from %s: name the machines that it leads to", m)
	}
	for _, other := range others {
		matches = append(matches, "iifname "+m.port+" oifname "+other.port+" "+condition)
	}
	return matches
}

// Peers returns the machines of the other servers.
func (s *Server) Peers() (peers []*Machine) {
	return slices.DeleteFunc(s.cp.machines(), func(m *Machine) bool { return m == s.Machine })
}

func (cp *ControlPlane) machines() (machines []*Machine) {
	for _, s := range cp.Servers {
		machines = append(machines, s.Machine)
	}
	return machines
}

// CutOffFromPeers drops every packet between the server and the other servers.
func (s *Server) CutOffFromPeers() (undo func()) {
	s.lab.t.Helper()
	return s.CutOffFrom(s.Peers()...)
}

// CutOffFrom is Partition, for a fault that ends independently of others.
func (m *Machine) CutOffFrom(others ...*Machine) (undo func()) {
	m.lab.t.Helper()
	return m.lab.drop(m.between(others), "%s: cut off from %v", m, others)
}

// DropDials drops the SYNs that the machine and its pods send. It stands in for a full conntrack table on a client's machine.
func (m *Machine) DropDials() (undo func()) {
	m.lab.t.Helper()
	return m.lab.drop([]string{"iifname " + m.port + " tcp flags & (syn | ack) == syn"}, "%s: its new connections are dropped", m)
}

// FlushConntrack empties the table of the machine's own network namespace, and so forgets its address translations.
func (m *Machine) FlushConntrack() time.Time {
	m.lab.t.Helper()
	m.lab.check(m.ns.run(func() error { return netlink.ConntrackTableFlush(netlink.ConntrackTable) }), "flush the conntrack table of %s", m)
	return m.lab.Notef("%s: conntrack flushed", m)
}

// CutOff drops every packet between the workers and the servers. A balancer on another machine still reaches both.
func (cp *ControlPlane) CutOff(workers ...*Machine) (undo func()) {
	cp.lab.t.Helper()
	var matches []string
	for _, worker := range workers {
		matches = append(matches, worker.between(cp.machines())...)
	}
	return cp.lab.drop(matches, "%v: cut off from every server", workers)
}

// Renumber moves the machine to the next address that none has had, as a new DHCP lease would. Its
// link stays up, and its open sockets keep the old address. It is for a machine on one network.
func (m *Machine) Renumber() time.Time {
	l := m.lab
	l.t.Helper()
	old := m.number
	l.check(l.claimAddress(m, netip.Addr{}), "find another address for %s", m)
	l.check(m.ns.run(func() error {
		// Or the new IPv4 address, and the routes, would go with the old one.
		errs := []error{sysctl("ipv4/conf/"+uplinkName+"/promote_secondaries", "1"), configure(uplinkName, machineNet, m.number)}
		for family, prefix := range machineNet {
			address := ipNet(netip.PrefixFrom(machineNet.addr(Family(family), old), prefix.Bits()))
			errs = append(errs, netlink.AddrDel(named(uplinkName), &netlink.Addr{IPNet: address, Flags: unix.IFA_F_NODAD}))
		}
		return errors.Join(errs...)
	}), "renumber %s", m)
	l.mu.Lock()
	l.machines[old] = nil
	l.mu.Unlock()
	return l.Notef("%s: renumbered to %s and %s", m, m.Addr(IPv4), m.Addr(IPv6))
}
