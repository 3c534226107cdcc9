package sockets

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/maps"
)

// senders reach the two ends of guests' flows, from any thread.
type senders struct{ v4, v6, frames rawSocket }

func openSenders() (s senders, err error) {
	var framesErr error
	s.v4, err = openRawIP(netip.IPv4Unspecified())
	s.v6, _ = openRawIP(netip.IPv6Unspecified()) // a node may have no IPv6
	s.frames, framesErr = openRaw(unix.AF_PACKET, 0)
	return s, errors.Join(err, framesErr)
}

func (s senders) close() {
	s.v4.close()
	s.v6.close()
	s.frames.close()
}

func (s senders) toServer(seg segment) {
	if seg.to.Addr().Is4() {
		s.v4.send(seg)
	} else {
		s.v6.send(seg)
	}
}

func (s senders) toGuest(flow *maps.Flow, seg segment) {
	order, packet, kind := binary.BigEndian, seg.packet(), uint16(unix.ETH_P_IPV6)
	if seg.to.Addr().Is4() { // here no kernel fills in the header
		kind = unix.ETH_P_IP
		order.PutUint16(packet[2:], uint16(len(packet)))
		order.PutUint16(packet[10:], checksum(packet[:len(packet)-tcpHeaderSize]))
	}
	frame := slices.Concat(flow.Framing, order.AppendUint16(nil, kind), packet)
	_ = unix.Sendto(int(s.frames), frame, 0, &unix.SockaddrLinklayer{Ifindex: flow.Link}) // it may be lost in any case
}
