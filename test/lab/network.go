package lab

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Family is an address family.
type Family int

// The families. Every machine and pod has an address in both.
const (
	IPv4 Family = iota
	IPv6
)

func (f Family) String() string { return [...]string{"IPv4", "IPv6"}[f] }

// NFT returns nftables' word for it.
func (f Family) NFT() string { return [...]string{"ip", "ip6"}[f] }

// DefaultFamily is $APIVIP_LAB_FAMILY, or IPv4.
func DefaultFamily() Family {
	if os.Getenv("APIVIP_LAB_FAMILY") == IPv6.String() {
		return IPv6
	}
	return IPv4
}

// subnet is a range of addresses in each Family.
type subnet [2]netip.Prefix

var (
	machineNet = subnet{netip.MustParsePrefix("192.0.2.0/24"), netip.MustParsePrefix("2001:db8::/64")}
	podNet     = subnet{netip.MustParsePrefix("198.51.100.0/24"), netip.MustParsePrefix("2001:db8:1::/64")}
	secondNet  = subnet{netip.MustParsePrefix("203.0.113.0/24"), netip.MustParsePrefix("2001:db8:2::/64")}
	serviceNet = subnet{netip.MustParsePrefix("10.96.0.0/16"), netip.MustParsePrefix("fd00:10:96::/112")}
)

const (
	bridgeName = "br0"  // in the lab's own namespace for machines, and in a machine's for pods
	uplinkName = "eth0" // in a machine or pod

	gatewayNumber = 1 // the bridge's place in its subnet
	firstNumber   = 11
	lastNumber    = 254
)

// addr returns the address that ends in number.
func (s subnet) addr(family Family, number int) netip.Addr {
	bytes := s[family].Addr().AsSlice()
	bytes[len(bytes)-1] = byte(number)
	addr, _ := netip.AddrFromSlice(bytes)
	return addr
}

// Spare returns the address on the machines' network that ends in number, in the DefaultFamily. Machines count up from 11.
func Spare(number int) netip.Addr { return machineNet.addr(DefaultFamily(), number) }

// ServiceAddress is that of default/kubernetes. Until something translates it,
// a dial to it is Unreachable at once.
func ServiceAddress(family Family) netip.AddrPort {
	return netip.AddrPortFrom(serviceNet.addr(family, 1), 443)
}

// The functions below work on the calling thread's network namespace.

func startLoopback() error {
	return errors.Join(
		sysctl("ipv6/conf/all/accept_dad", "0"),
		sysctl("ipv6/conf/default/accept_dad", "0"),
		// Where br_netfilter is loaded, bridged frames would meet the IP rules too.
		ignoreMissing(sysctl("bridge/bridge-nf-call-iptables", "0")),
		ignoreMissing(sysctl("bridge/bridge-nf-call-ip6tables", "0")),
		netlink.LinkSetUp(named("lo")),
	)
}

func sysctl(name, value string) error {
	return os.WriteFile("/proc/sys/net/"+name, []byte(value), 0)
}

// named stands for a link where netlink needs no more than its name.
func named(name string) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: name}}
}

// hardwareAddr follows from the IP address, so that a machine that takes over
// an address is not hidden by its neighbours' caches.
func (s subnet) hardwareAddr(number int) net.HardwareAddr {
	return append(net.HardwareAddr{2, 0}, s.addr(IPv4, number).AsSlice()...)
}

func createBridge(s subnet) error {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.HardwareAddr = bridgeName, s.hardwareAddr(gatewayNumber)
	if err := netlink.LinkAdd(&netlink.Bridge{LinkAttrs: attrs, MulticastSnooping: new(false)}); err != nil {
		return err
	}
	return configure(bridgeName, s, gatewayNumber)
}

// createPort joins the bridge to a new uplink in another namespace.
func createPort(name string, far *namespaces, address net.HardwareAddr) error {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = name
	port := netlink.NewVeth(attrs)
	port.PeerName, port.PeerHardwareAddr, port.PeerNamespace = uplinkName, address, netlink.NsFd(far.network.Fd())
	if err := netlink.LinkAdd(port); err != nil {
		return err
	}
	return errors.Join(netlink.LinkSetMaster(port, named(bridgeName)), netlink.LinkSetUp(port))
}

func configure(name string, s subnet, number int) error {
	errs := []error{netlink.LinkSetUp(named(name))}
	for family, prefix := range s {
		address := ipNet(netip.PrefixFrom(s.addr(Family(family), number), prefix.Bits()))
		errs = append(errs, netlink.AddrAdd(named(name), &netlink.Addr{IPNet: address, Flags: unix.IFA_F_NODAD}))
	}
	return errors.Join(errs...)
}

// awaitLink waits for the kernel's background work on a new link. A packet sent
// before then is lost, and costs its dial a second.
func awaitLink(name string) error {
	return poll(waitLimit, func() error {
		link, err := netlink.LinkByName(name)
		if err != nil {
			return err
		}
		if state := link.Attrs().OperState; state != netlink.OperUp {
			return fmt.Errorf("%s is %s", name, state)
		}
		addrs, err := netlink.AddrList(link, netlink.FAMILY_V6)
		for _, addr := range addrs {
			if addr.Flags&unix.IFA_F_TENTATIVE != 0 {
				return fmt.Errorf("%s is tentative", addr)
			}
		}
		return err
	})
}

// routeVia sends a range to the gateway of the subnet that the host is on.
func routeVia(own, destination subnet) error {
	var errs []error
	for family, prefix := range destination {
		gateway := own.addr(Family(family), gatewayNumber)
		errs = append(errs, netlink.RouteReplace(&netlink.Route{Dst: ipNet(prefix), Gw: gateway.AsSlice()}))
	}
	return errors.Join(errs...)
}

func routeNowhere(destination subnet) error {
	var errs []error
	for _, prefix := range destination {
		errs = append(errs, netlink.RouteReplace(&netlink.Route{Dst: ipNet(prefix), Type: unix.RTN_UNREACHABLE}))
	}
	return errors.Join(errs...)
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}
