package lab

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/vishvananda/netlink"
)

// Tap is a port on the lab's bridge for a virtual machine, and the addresses
// that are kept for it.
type Tap struct {
	// File carries Ethernet frames. The port lasts as long as it is open.
	File         *os.File
	HardwareAddr net.HardwareAddr
	Address      netip.Prefix
}

// NewTap adds a port at the next address that no machine has had.
func (l *Lab) NewTap(name string) Tap {
	l.t.Helper()
	holder := &Machine{Host: Host{Name: name, lab: l, subnet: machineNet, port: l.unique("tap"), paused: new(sync.RWMutex)}}
	l.check(l.claimAddress(holder, netip.Addr{}), "find an address for %s", name)

	port := &netlink.Tuntap{
		LinkAttrs:  netlink.NewLinkAttrs(),
		Mode:       netlink.TUNTAP_MODE_TAP,
		Flags:      netlink.TUNTAP_NO_PI,
		Queues:     1,
		NonPersist: true,
	}
	port.Name = holder.port
	l.check(l.bridge.run(func() error { return netlink.LinkAdd(port) }), "make a tap for %s", name)
	l.t.Cleanup(func() { port.Fds[0].Close() })
	l.check(l.bridge.run(func() error {
		return errors.Join(netlink.LinkSetMaster(port, named(bridgeName)), netlink.LinkSetUp(port))
	}), "join %s to the bridge", name)

	return Tap{
		File:         port.Fds[0],
		HardwareAddr: machineNet.hardwareAddr(holder.number),
		Address:      netip.PrefixFrom(holder.Addr(IPv4), machineNet[IPv4].Bits()),
	}
}

// NewTap adds a port for a virtual machine, on the bridge of the machine's pods.
// The gateway is the first address of the Tap's prefix.
func (m *Machine) NewTap(name string) Tap {
	l := m.lab
	l.t.Helper()
	holder := m.reservePod(name)
	holder.ns, holder.deleted = l.newNamespaces(), true
	return Tap{
		File:         l.offloadingTap(m.ns, l.unique("guest")),
		HardwareAddr: podNet.hardwareAddr(holder.number),
		Address:      netip.PrefixFrom(holder.Addr(IPv4), podNet[IPv4].Bits()),
	}
}

// offloadingTap joins a tap to a namespace's bridge. Each frame has a virtio header.
func (l *Lab) offloadingTap(bridge *namespaces, name string) *os.File {
	l.t.Helper()
	tap := &netlink.Tuntap{
		LinkAttrs: netlink.NewLinkAttrs(), Mode: netlink.TUNTAP_MODE_TAP,
		Flags: netlink.TUNTAP_NO_PI | netlink.TUNTAP_VNET_HDR, Queues: 1, NonPersist: true,
	}
	tap.Name = name
	l.check(bridge.run(func() error { return netlink.LinkAdd(tap) }), "make the tap %s", name)
	file := tap.Fds[0]
	l.t.Cleanup(func() { file.Close() })

	raw, err := file.SyscallConn()
	l.check(err, "reach the tap %s", name)
	closed := raw.Control(func(fd uintptr) {
		err = unix.IoctlSetInt(int(fd), unix.TUNSETOFFLOAD, unix.TUN_F_CSUM|unix.TUN_F_TSO4|unix.TUN_F_TSO6)
	})
	l.check(errors.Join(closed, err, bridge.run(func() error {
		return errors.Join(netlink.LinkSetMaster(tap, named(bridgeName)), netlink.LinkSetUp(tap))
	})), "join %s to the bridge", name)
	return file
}
