package sockets

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// TCP flags.
const (
	flagFIN = 0x01
	flagSYN = 0x02
	flagRST = 0x04
	flagACK = 0x10
)

const (
	tcpHeaderSize  = 20
	ipv6HeaderSize = 40
	hopLimit       = 64
)

// segment is a TCP segment with no options and no data.
type segment struct {
	from, to netip.AddrPort
	seq, ack uint32
	flags    byte
	urgent   uint16
}

// packet returns the segment with its IP header.
func (s segment) packet() []byte {
	order, header := binary.BigEndian, []byte{6 << 4, 0, 0, 0, 0, tcpHeaderSize, unix.IPPROTO_TCP, hopLimit}
	if s.to.Addr().Is4() { // the kernel fills in length, ID and checksum
		header = []byte{4<<4 | 5, 0, 0, 0, 0, 0, 0, 0, hopLimit, unix.IPPROTO_TCP, 0, 0}
	}
	ip := append(append(append(make([]byte, 0, ipv6HeaderSize+tcpHeaderSize), header...), s.from.Addr().AsSlice()...), s.to.Addr().AsSlice()...)

	packet := order.AppendUint16(ip, s.from.Port())
	packet = order.AppendUint16(packet, s.to.Port())
	packet = order.AppendUint32(packet, s.seq)
	packet = order.AppendUint32(packet, s.ack)
	packet = append(packet, tcpHeaderSize/4<<4, s.flags, 0, 0, 0, 0) // window, checksum
	packet = order.AppendUint16(packet, s.urgent)
	// Both families' pseudo-headers add up to the same.
	order.PutUint16(packet[len(ip)+16:], checksum(packet[len(header):], []byte{0, unix.IPPROTO_TCP, 0, tcpHeaderSize}))
	return packet
}

// frame returns the segment as an Ethernet frame, which starts with the framing.
func (s segment) frame(framing []byte) []byte {
	order, packet, kind := binary.BigEndian, s.packet(), uint16(unix.ETH_P_IPV6)
	if s.to.Addr().Is4() { // here no kernel fills in the header
		kind = unix.ETH_P_IP
		order.PutUint16(packet[2:], uint16(len(packet)))
		order.PutUint16(packet[10:], checksum(packet[:len(packet)-tcpHeaderSize]))
	}
	return slices.Concat(framing, order.AppendUint16(nil, kind), packet)
}

// checksum is that of RFC 1071, over parts of even length.
func checksum(parts ...[]byte) uint16 {
	var sum uint32
	for _, part := range parts {
		for i := 0; i < len(part); i += 2 {
			sum += uint32(binary.BigEndian.Uint16(part[i:]))
		}
	}
	for sum > 0xffff {
		sum = sum>>16 + sum&0xffff
	}
	return ^uint16(sum)
}

// sendRoom is the send buffer for segments that wait in a link's queue. The default holds a few
// hundred, and once segments for a dead server fill it, none can go to a client either.
const sendRoom = 32 << 20

// rawIP sends segments, from any address, in the namespace that it was opened in.
// If it could not be opened, it sends nothing.
type rawIP struct{ v4, v6 int }

// openRawIP returns a rawIP that must be closed even if there is an error.
func openRawIP() (rawIP, error) {
	v4, err := openRaw(unix.AF_INET, unix.IPPROTO_RAW)
	v6, _ := openRaw(unix.AF_INET6, unix.IPPROTO_RAW) // a node may have no IPv6
	return rawIP{v4, v6}, err
}

func openRaw(family, protocol int) (fd int, err error) {
	fd, err = unix.Socket(family, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return -1, fmt.Errorf("open a raw socket: %w", err)
	}
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, sendRoom) // the default is enough on most nodes
	return fd, nil
}

func (r rawIP) close() {
	unix.Close(r.v4)
	unix.Close(r.v6)
}

// send may lose the segment, as any network may: the caller looks at the effect.
func (r rawIP) send(s segment) {
	if to := s.to.Addr(); to.Is4() {
		_ = unix.Sendto(r.v4, s.packet(), 0, &unix.SockaddrInet4{Addr: to.As4()})
	} else {
		_ = unix.Sendto(r.v6, s.packet(), 0, &unix.SockaddrInet6{Addr: to.As16()})
	}
}
