package lab

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/vishvananda/netlink"
)

// Pod is a host behind a machine, which masquerades its traffic. Its cgroup is
// below the machine's.
type Pod struct {
	Host
	deleted bool
}

// NewPod adds a pod to the machine.
func (m *Machine) NewPod(name string) *Pod {
	l := m.lab
	l.t.Helper()
	p := m.reservePod(name)
	p.ProcessCgroup = filepath.Join(m.Cgroup, m.podCgroup, p.dir)
	p.boot(m.ns)
	l.check(p.ns.run(func() error { return routeVia(podNet, machineNet) }), "route %s through %s", p, m)
	if l.twoNetworks {
		l.check(p.ns.run(func() error { return routeVia(podNet, secondNet) }), "route %s to the second network", p)
	}
	if m.routesServices {
		p.routeServices()
	}
	return p
}

// NestPods puts later pods below one cgroup, as kubelet does, and not right below
// the machine's.
func (m *Machine) NestPods() {
	m.lab.t.Helper()
	m.podCgroup = "kubepods"
	m.lab.check(os.Mkdir(filepath.Join(m.Cgroup, m.podCgroup), 0o755), "make a cgroup for the pods of %s", m)
}

func (m *Machine) startPodNetwork() {
	m.lab.t.Helper()
	m.lab.check(m.ns.run(func() error {
		return errors.Join(createBridge(podNet), sysctl("ipv4/ip_forward", "1"), sysctl("ipv6/conf/all/forwarding", "1"))
	}), "make the pod network of %s", m)
	m.lab.check(m.ns.nft(fmt.Sprintf(`
		table inet pods {
			chain postrouting {
				type nat hook postrouting priority srcnat
				iifname %q oifname %q masquerade
			}
		}`, bridgeName, uplinkName)), "masquerade the pods of %s", m)
}

// routeServices lets packets for the Service range set out, for kube-proxy to
// translate. Any that it does not are dropped at the lab's bridge.
func (h *Host) routeServices() {
	h.lab.t.Helper()
	h.lab.check(h.ns.run(func() error { return routeVia(h.subnet, serviceNet) }), "route Services on %s", h)
}

// Delete kills the pod's processes and lets go of its namespaces.
func (p *Pod) Delete() {
	p.lab.t.Helper()
	p.lab.check(removeCgroup(p.ProcessCgroup), "remove the cgroup of %s", p)
	p.lab.check(p.ns.run(func() error { return netlink.LinkDel(named(uplinkName)) }), "cut the link of %s", p)
	p.ns.close()
	p.deleted = true
	p.lab.Notef("%s: deleted", p)
}

// reservePod takes an address among the machine's pods.
func (m *Machine) reservePod(name string) *Pod {
	l := m.lab
	l.t.Helper()
	if len(m.pods) == 0 {
		m.startPodNetwork()
	}
	p := &Pod{Host: Host{Name: name, lab: l, dir: l.unique(name), subnet: podNet, number: firstNumber, paused: m.paused}}
	for slices.ContainsFunc(m.pods, func(other *Pod) bool { return !other.deleted && other.number == p.number }) {
		if p.number++; p.number > lastNumber { // then come those below the first
			p.number = gatewayNumber + 1
		}
		if p.number == firstNumber {
			l.t.Fatalf("%s has no address left for %s", m, p)
		}
	}
	m.pods = append(m.pods, p)
	return p
}
