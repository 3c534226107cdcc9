package kernel_test

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// This file is the model. It builds frames from nothing, and sums each checksum in
// full, where the programs only adjust them.

const (
	fin = 0x01
	syn = 0x02
	rst = 0x04
	psh = 0x08
	ack = 0x10
)

var (
	wireOrder = binary.BigEndian
	guestMAC  = []byte{2, 0, 0, 0, 0, 0xa}
	nodeMAC   = []byte{2, 0, 0, 0, 0, 0xb}
)

// envelope is what a frame has around its transport header.
type envelope struct {
	toGuest   bool
	vlans     []uint16
	ipOptions int    // in units of 4 bytes for IPv4, and extension headers for IPv6
	fragment  uint16 // the offset in bytes, plus one if more follow
	padding   int
}

type segment struct {
	envelope
	from, to   netip.AddrPort
	seq, ack   uint32
	flags      byte
	tcpOptions int // in units of 4 bytes
	payload    []byte
	offloaded  bool // the checksum is left for a device to finish
}

func sum(parts ...[]byte) uint16 {
	data := append(slices.Concat(parts...), 0)
	var total uint32
	for i := 0; i+1 < len(data); i += 2 {
		total += uint32(wireOrder.Uint16(data[i:]))
	}
	for total > 0xffff {
		total = total>>16 + total&0xffff
	}
	return uint16(total)
}

func pseudoHeader(from, to netip.Addr, protocol byte, length int) []byte {
	return wireOrder.AppendUint16(slices.Concat(from.AsSlice(), to.AsSlice(), []byte{0, protocol}), uint16(length))
}

func (s segment) tcp() []byte {
	tcp := wireOrder.AppendUint16(nil, s.from.Port())
	tcp = wireOrder.AppendUint16(tcp, s.to.Port())
	tcp = wireOrder.AppendUint32(tcp, s.seq)
	tcp = wireOrder.AppendUint32(tcp, s.ack)
	tcp = append(tcp, byte(5+s.tcpOptions)<<4, s.flags, 0, 0, 0, 0, 0, 0)
	tcp = slices.Concat(tcp, slices.Repeat([]byte{1}, 4*s.tcpOptions), s.payload)
	pseudo := pseudoHeader(s.from.Addr(), s.to.Addr(), unix.IPPROTO_TCP, len(tcp))
	check := ^sum(pseudo, tcp)
	if s.offloaded {
		check = sum(pseudo)
	}
	wireOrder.PutUint16(tcp[16:], check)
	return tcp
}

func (s segment) frame() []byte {
	return s.wrap(s.from.Addr(), s.to.Addr(), unix.IPPROTO_TCP, s.tcp())
}

func (e envelope) datagram(from, to netip.Addr, protocol byte, body []byte) []byte {
	addresses := append(from.AsSlice(), to.AsSlice()...)
	if from.Is4() {
		header := slices.Concat([]byte{0x45 + byte(e.ipOptions), 0, 0, 0, 0, 7, 0, 0, 64, protocol, 0, 0}, addresses, slices.Repeat([]byte{1}, 4*e.ipOptions))
		wireOrder.PutUint16(header[2:], uint16(len(header)+len(body)))
		wireOrder.PutUint16(header[6:], e.fragment>>3|e.fragment&1<<13)
		wireOrder.PutUint16(header[10:], ^sum(header))
		return append(header, body...)
	}
	if e.fragment != 0 {
		body, protocol = slices.Concat(wireOrder.AppendUint16([]byte{protocol, 0}, e.fragment), []byte{0, 0, 0, 7}, body), unix.IPPROTO_FRAGMENT
	}
	for i := range e.ipOptions {
		body = slices.Concat([]byte{protocol, byte(i)}, make([]byte, 6+8*i), body)
		protocol = []byte{unix.IPPROTO_DSTOPTS, unix.IPPROTO_HOPOPTS}[i%2]
	}
	return slices.Concat(wireOrder.AppendUint16([]byte{0x60, 0, 0, 0}, uint16(len(body))), []byte{protocol, 64}, addresses, body)
}

func (e envelope) wrap(from, to netip.Addr, protocol byte, body []byte) []byte {
	frame := slices.Concat(nodeMAC, guestMAC)
	if e.toGuest {
		frame = slices.Concat(guestMAC, nodeMAC)
	}
	for _, id := range e.vlans {
		frame = wireOrder.AppendUint16(wireOrder.AppendUint16(frame, unix.ETH_P_8021Q), id)
	}
	kind := uint16(unix.ETH_P_IPV6)
	if from.Is4() {
		kind = unix.ETH_P_IP
	}
	return slices.Concat(wireOrder.AppendUint16(frame, kind), e.datagram(from, to, protocol, body), make([]byte, e.padding))
}

// tooBig is the ICMP error with which sender would turn the segment back. It
// quotes the least that it may.
func (s segment) tooBig(e envelope, sender netip.Addr) []byte {
	tcp := s.tcp()
	quoted := s.datagram(s.from.Addr(), s.to.Addr(), unix.IPPROTO_TCP, tcp)
	quoted = quoted[:len(quoted)-len(tcp)+8]
	if sender.Is4() {
		icmp := append([]byte{3, 4, 0, 0, 0, 0, 5, 0}, quoted...)
		wireOrder.PutUint16(icmp[2:], ^sum(icmp))
		return e.wrap(sender, s.from.Addr(), unix.IPPROTO_ICMP, icmp)
	}
	icmp := append([]byte{2, 0, 0, 0, 0, 0, 5, 0}, quoted...)
	wireOrder.PutUint16(icmp[2:], ^sum(pseudoHeader(sender, s.from.Addr(), unix.IPPROTO_ICMPV6, len(icmp)), icmp))
	return e.wrap(sender, s.from.Addr(), unix.IPPROTO_ICMPV6, icmp)
}

// answer is the next segment the other way, which acknowledges all of this one.
func (s segment) answer(flags byte) segment {
	next := s.seq + uint32(len(s.payload))
	if s.flags&(syn|fin) != 0 {
		next++
	}
	return segment{envelope: envelope{toGuest: !s.toGuest, vlans: s.vlans}, from: s.to, to: s.from, seq: s.ack, ack: next, flags: flags}
}

// at returns the segment with another endpoint in the place of the server's.
func (s segment) at(server netip.AddrPort) segment {
	if s.toGuest {
		s.from = server
	} else {
		s.to = server
	}
	return s
}
