package lab

import (
	"errors"
	"path/filepath"

	"github.com/vishvananda/netlink"
)

// GuestLinks matches the names of the links that face guests, and no others.
const GuestLinks = "guest*"

// Wiring is the kind of link that a guest has.
type Wiring string

// The wirings. Both have checksum and segmentation offloads.
const (
	OnVeth Wiring = "veth"
	OnTap  Wiring = "tap" // with the lab in the place of a hypervisor
)

// Guest stands for a virtual machine. It is a Pod whose cgroup is not below its
// machine's, so the hooks there never see its dials.
type Guest struct {
	*Pod
	// Link is the name of its link in the machine.
	Link string
}

// NewGuest adds a guest to the machine. It routes the Service range there.
func (m *Machine) NewGuest(name string, wiring Wiring) *Guest {
	l := m.lab
	l.t.Helper()
	g := &Guest{Pod: m.reservePod(name), Link: l.unique("guest")}
	g.ProcessCgroup = filepath.Join(l.workspace.cgroup(), g.dir)
	g.boot(m.ns)
	if wiring == OnTap {
		g.splice(m.ns, g.Link, 0)
	} else {
		l.check(m.ns.run(func() error {
			port, err := netlink.LinkByName(g.port)
			if err != nil {
				return err
			}
			return errors.Join(netlink.LinkSetDown(port), netlink.LinkSetName(port, g.Link), netlink.LinkSetUp(port), awaitLink(g.Link), awaitLink(bridgeName))
		}), "rename the link of %s", g)
	}
	g.port = g.Link
	l.check(g.ns.run(func() error { return errors.Join(awaitLink(uplinkName), routeVia(podNet, machineNet)) }), "route %s through %s", g, m)
	g.routeServices()
	return g
}
