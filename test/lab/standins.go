package lab

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
)

// socketHooks are those that apivip shares with Cilium's socket load balancer.
var socketHooks = []ebpf.AttachType{
	ebpf.AttachCGroupInet4Connect, ebpf.AttachCGroupInet6Connect, ebpf.AttachCgroupInet4GetPeername, ebpf.AttachCgroupInet6GetPeername,
}

// StartOldCilium stands in for the start of Cilium 1.19.7 or older with its socket load
// balancer off. That detaches every program on the root cgroup's socket hooks, and
// exits if it cannot.
func (m *Machine) StartOldCilium() error {
	m.lab.t.Helper()
	return m.detachPrograms(func(string) bool { return true })
}

// detachPrograms fails for one that a link holds.
func (m *Machine) detachPrograms(match func(name string) bool) (failure error) {
	m.lab.t.Helper()
	m.withCgroup(func(cgroup int) error {
		for _, hook := range socketHooks {
			result, err := link.QueryPrograms(link.QueryOptions{Target: cgroup, Attach: hook})
			if err != nil {
				return err
			}
			for _, attached := range result.Programs {
				program, err := ebpf.NewProgramFromID(attached.ID)
				if err != nil {
					return err
				}
				if info, err := program.Info(); err == nil && match(info.Name) {
					failure = errors.Join(failure, link.RawDetachProgram(link.RawDetachProgramOptions{Target: cgroup, Program: program, Attach: hook}))
				}
				program.Close()
			}
		}
		return nil
	})
	return failure
}

// detachBackstops takes off the programs of apivip's that no link holds.
func (m *Machine) detachBackstops() {
	m.lab.t.Helper()
	m.lab.check(m.detachPrograms(func(name string) bool { return strings.HasPrefix(name, "apivip_") }), "detach the backstops of %s", m)
}

// Translate stands in for kube-proxy: netfilter sends what the machine and its pods
// dial at one address to another.
func (m *Machine) Translate(from, to netip.AddrPort) (undo func()) {
	m.lab.t.Helper()
	m.routeServicesForAll()
	table, family := strings.ReplaceAll(m.lab.unique("proxy"), "-", "_"), "ip6"
	if from.Addr().Is4() {
		family = "ip"
	}
	m.lab.check(m.ns.nft(fmt.Sprintf(`
		table %[1]s %[2]s {
			chain output { type nat hook output priority -100; %[1]s daddr %[3]s tcp dport %[4]d dnat to %[5]s; }
			chain prerouting { type nat hook prerouting priority -100; %[1]s daddr %[3]s tcp dport %[4]d dnat to %[5]s; }
		}`, family, table, from.Addr(), from.Port(), to)), "translate %s on %s", from, m)
	return func() {
		m.lab.check(m.ns.nft(fmt.Sprintf("delete table %s %s", family, table)), "stop translating %s", from)
	}
}

// AllowOnlyServices stands in for a network policy that is judged outside the pod and
// before any translation, as the AWS VPC CNI's is. The verdict is nftables'.
func (m *Machine) AllowOnlyServices(pod *Pod, verdict string) {
	m.lab.t.Helper()
	m.lab.check(m.ns.nft(fmt.Sprintf(`
		table inet allowed {
			chain prerouting {
				type filter hook prerouting priority -300
				ip saddr %s ip daddr != %s meta l4proto tcp %[5]s
				ip6 saddr %[3]s ip6 daddr != %[4]s meta l4proto tcp %[5]s
			}
		}`, pod.Addr(IPv4), serviceNet[IPv4], pod.Addr(IPv6), serviceNet[IPv6], verdict)), "give %s a policy", pod)
}

// InCgroup returns the machine as a host whose processes start in a child of its
// cgroup, which is made if need be. With no name, they start in the cgroup itself.
func (m *Machine) InCgroup(name string) *Host {
	m.lab.t.Helper()
	h := m.Host
	h.ProcessCgroup = filepath.Join(m.Cgroup, name)
	m.lab.check(os.MkdirAll(h.ProcessCgroup, 0o755), "make the cgroup %s of %s", name, m)
	return &h
}
