package lab

import (
	"errors"
	"net"
	"net/netip"
	"os"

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
	holder := &Machine{Host: Host{Name: name, lab: l, subnet: machineNet, port: l.unique("tap")}}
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
