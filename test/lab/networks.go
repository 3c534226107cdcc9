package lab

import (
	"net/netip"

	corev1 "k8s.io/api/core/v1"
)

// Network says which addresses a control plane gives out. Whatever they are, an apiserver
// listens on all of its machine's, and Server.Backend is the one on the first network.
type Network int

// The networks.
const (
	// Flat has Nodes report what their apiservers advertise.
	Flat Network = iota
	// TwoNetworks has Nodes report their address on a second network. Every machine made
	// after the control plane's start is on both.
	TwoNetworks
	// NAT has apiservers advertise their Node's external address, which nothing in the lab answers.
	NAT
)

// SecondAddr returns the machine's address on the second network.
func (m *Machine) SecondAddr(family Family) netip.Addr { return secondNet.addr(family, m.number) }

// OnFirstNetwork returns the same machine's address there.
func OnFirstNetwork(address netip.AddrPort) netip.AddrPort {
	for family, prefix := range secondNet {
		if bytes := address.Addr().AsSlice(); prefix.Contains(address.Addr()) {
			return netip.AddrPortFrom(machineNet.addr(Family(family), int(bytes[len(bytes)-1])), address.Port())
		}
	}
	return address
}

func (m *Machine) joinSecondNetwork() {
	m.lab.t.Helper()
	m.lab.check(m.ns.run(func() error { return configure(uplinkName, secondNet, m.number) }), "join %s to the second network", m)
}

// Advertised returns what the apiserver puts in the EndpointSlice.
func (s *Server) Advertised() netip.AddrPort {
	switch options := s.cp.options; {
	case options.Balancer != nil:
		return options.Balancer.AddrPort(s.cp.family(), APIServerPort)
	case options.Network == NAT:
		return netip.AddrPortFrom(s.SecondAddr(s.cp.family()), APIServerPort)
	}
	return s.Backend()
}

func (cp *ControlPlane) nodeAddresses(m *Machine) (addresses []corev1.NodeAddress) {
	add := func(kind corev1.NodeAddressType, addr netip.Addr) {
		addresses = append(addresses, corev1.NodeAddress{Type: kind, Address: addr.String()})
	}
	for _, family := range cp.options.Families {
		switch cp.options.Network {
		case Flat:
			add(corev1.NodeInternalIP, m.Addr(family))
		case TwoNetworks:
			add(corev1.NodeInternalIP, m.SecondAddr(family))
		case NAT:
			add(corev1.NodeInternalIP, m.Addr(family))
			add(corev1.NodeExternalIP, m.SecondAddr(family))
		}
	}
	return addresses
}
