package sockets

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/controlplane/kernel/local"
)

// ResetFrom cuts the connections from an address that the node has lost, unless the address is back.
//
// A pod's connection may have been masqueraded to that address, but the kernel has by now forgotten that.
// So every other connection sends a keepalive. Its server answers with a RST if it comes from a new address.
func (n Node) ResetFrom(lost netip.Addr) ([]Cut, error) {
	gone := !local.HasAddress(lost)
	match := func(s *socket) bool { return s.throughVIP() && s.Local.Addr().Is4() == lost.Is4() }
	return n.cutSockets(match, func(b batch) ([]Cut, error) {
		var dead []conn
		raw := b.conns[0].(*socketConn).ns.raw
		readEach(b.conns, func(c conn) {
			switch s := c.(*socketConn); {
			case gone && s.Local.Addr() == lost:
				dead = append(dead, c)
			case s.Established():
				raw.send(segment{from: s.Local, to: s.Remote, seq: s.acknowledged() - 1, ack: s.expected(), flags: flagACK})
			}
		})
		// Segments for the lost address would now leave the node. Through loopback IPv4 still
		// delivers them. IPv6 does not, so its sockets are destroyed in the end.
		for _, fd := range []int{raw.v4, raw.v6} {
			_ = unix.BindToDevice(fd, "lo")
		}
		b.conns = dead
		return resetBatch(b)
	})
}
