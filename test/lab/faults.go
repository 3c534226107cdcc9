package lab

import (
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/apivip/apivip/test/lab/programs"
)

// Network faults are rules on the bridge, out of the machines' sight: no link
// goes down, no send fails and no ICMP comes back. ARP and neighbour discovery
// still pass, or a peer would soon be told "no route to host" by its own kernel.
const faultTable = `
	table bridge faults
	delete table bridge faults
	table bridge faults {
		chain drops {
			ether type arp accept
			icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept
			%s
		}
		chain forward { type filter hook forward priority 0; jump drops; }
		chain input { type filter hook input priority 0; jump drops; }
		chain output { type filter hook output priority 0; jump drops; }
	}`

type faultKind int

const (
	unplugged faultKind = iota
	partitioned
	lossy
	undoable // it ends by a function of its own
)

// fault drops the packets that any of its nftables expressions matches.
type fault struct {
	machine *Machine
	kind    faultKind
	matches []string
	id      string // of an undoable fault
}

// Unplug drops every packet to and from the machine, and returns since when.
func (m *Machine) Unplug() time.Time {
	m.lab.t.Helper()
	m.addFault(unplugged, "iifname "+m.port, "oifname "+m.port)
	return m.lab.Notef("%s: unplugged", m)
}

// Plug undoes Unplug.
func (m *Machine) Plug() time.Time {
	m.lab.t.Helper()
	m.clearFaults(unplugged)
	return m.lab.Notef("%s: plugged in", m)
}

// Partition drops every packet between the machine and the others, and returns
// since when.
func (m *Machine) Partition(others ...*Machine) time.Time {
	m.lab.t.Helper()
	m.addFault(partitioned, m.between(others)...)
	return m.lab.Notef("%s: cut off from %v", m, others)
}

// PartitionPort is Partition for the connections to one TCP port, on either side.
func (m *Machine) PartitionPort(port uint16, others ...*Machine) time.Time {
	m.lab.t.Helper()
	var matches []string
	for _, path := range m.between(others) {
		matches = append(matches, fmt.Sprint(path, " tcp sport ", port), fmt.Sprint(path, " tcp dport ", port))
	}
	m.addFault(partitioned, matches...)
	return m.lab.Notef("%s: cut off from %v on port %d", m, others, port)
}

// Heal undoes the partitions that were made through this machine's methods.
func (m *Machine) Heal() time.Time {
	m.lab.t.Helper()
	m.clearFaults(partitioned)
	return m.lab.Notef("%s: partitions healed", m)
}

// Separate is Partition for two IPv4 addresses, which may be guests'.
func (l *Lab) Separate(a, b netip.Addr) (heal func()) {
	l.t.Helper()
	matches := []string{fmt.Sprint("ip saddr ", a, " ip daddr ", b), fmt.Sprint("ip saddr ", b, " ip daddr ", a)}
	return l.drop(matches, "%s is cut off from %s", a, b)
}

// drop adds a fault that ends independently of all others. The journal gets its description.
func (l *Lab) drop(matches []string, format string, args ...any) (undo func()) {
	l.t.Helper()
	id := l.unique("fault")
	l.changeFaults(func(faults []fault) []fault { return append(faults, fault{kind: undoable, matches: matches, id: id}) })
	return l.noteFault(func() {
		l.changeFaults(func(faults []fault) []fault {
			return slices.DeleteFunc(faults, func(f fault) bool { return f.id == id })
		})
	}, format, args...)
}

// noteFault puts the start of a fault in the journal, and returns an undo that notes its end.
func (l *Lab) noteFault(undo func(), format string, args ...any) func() {
	description := fmt.Sprintf(format, args...)
	l.Notef("%s", description)
	return func() {
		undo()
		l.Notef("ended: %s", description)
	}
}

// RefuseDials has the apiserver's port refuse new connections from an IPv4 address, and keep those that it has.
func (s *Server) RefuseDials(from netip.Addr) (undo func()) {
	s.lab.t.Helper()
	s.lab.check(s.ns.nft(fmt.Sprintf(`
		table ip refusals {
			chain input { type filter hook input priority 0; ip saddr %s tcp dport %d tcp flags syn reject with tcp reset; }
		}`, from, APIServerPort)), "have %s refuse dials", s)
	return func() { s.lab.check(s.ns.nft("delete table ip refusals"), "have %s accept dials", s) }
}

// SetLoss drops that share of the packets on the machine's link, in each
// direction. Zero ends it.
func (m *Machine) SetLoss(percent int) time.Time {
	m.lab.t.Helper()
	m.clearFaults(lossy)
	if percent > 0 {
		chance := fmt.Sprint(" numgen random mod 100 <= ", percent-1)
		m.addFault(lossy, "iifname "+m.port+chance, "oifname "+m.port+chance)
	}
	return m.lab.Notef("%s: loses %d%% of its packets", m, percent)
}

func (m *Machine) between(others []*Machine) (matches []string) {
	m.lab.t.Helper()
	if len(others) == 0 {
		m.lab.t.Fatalf("partition %s: name the machines to cut it off from", m)
	}
	for _, other := range others {
		matches = append(matches, "iifname "+m.port+" oifname "+other.port, "iifname "+other.port+" oifname "+m.port)
	}
	return matches
}

func (m *Machine) addFault(kind faultKind, matches ...string) {
	m.lab.t.Helper()
	m.lab.changeFaults(func(faults []fault) []fault { return append(faults, fault{machine: m, kind: kind, matches: matches}) })
}

func (m *Machine) clearFaults(kind faultKind) {
	m.lab.t.Helper()
	m.lab.changeFaults(func(faults []fault) []fault {
		return slices.DeleteFunc(faults, func(f fault) bool { return f.machine == m && f.kind == kind })
	})
}

func (l *Lab) changeFaults(change func([]fault) []fault) {
	l.t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.faults = change(l.faults)
	var rules []string
	for _, f := range l.faults {
		for _, match := range f.matches {
			rules = append(rules, match+" drop")
		}
	}
	l.check(l.bridge.nft(fmt.Sprintf(faultTable, strings.Join(rules, "\n"))), "change the faults on the bridge")
}

// nft applies a script in one transaction.
func (n *namespaces) nft(script string) error {
	nft, err := programs.System("nft")
	if err != nil {
		return err
	}
	cmd := exec.Command(nft, "-f", "-")
	cmd.Stdin = strings.NewReader(script + "\n")
	return n.run(func() error {
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("nft: %w\n%s", err, output)
		}
		return nil
	})
}
