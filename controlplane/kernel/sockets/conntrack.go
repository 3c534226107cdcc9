package sockets

import (
	"encoding/binary"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/controlplane/kernel/sockdiag"
)

// From linux/netfilter/nfnetlink_conntrack.h.
const (
	conntrackGet  = unix.NFNL_SUBSYS_CTNETLINK<<8 | 1
	conntrackHead = 4 // struct nfgenmsg
)

// translatedTo returns where the calling thread's namespace sends a connection, if its
// netfilter changes the destination. It builds its own request for one conntrack entry, because
// the netlink package can only fetch all entries, and a node may have a million.
func translatedTo(from, to netip.AddrPort) netip.AddrPort {
	family, source, destination := uint8(unix.AF_INET), nl.CTA_IP_V4_SRC, nl.CTA_IP_V4_DST
	if to.Addr().Is6() {
		family, source, destination = unix.AF_INET6, nl.CTA_IP_V6_SRC, nl.CTA_IP_V6_DST
	}
	tuple := nl.NewRtAttr(nl.CTA_TUPLE_ORIG|unix.NLA_F_NESTED, nil)
	ips := tuple.AddRtAttr(nl.CTA_TUPLE_IP|unix.NLA_F_NESTED, nil)
	ips.AddRtAttr(source, from.Addr().AsSlice())
	ips.AddRtAttr(destination, to.Addr().AsSlice())
	ports := tuple.AddRtAttr(nl.CTA_TUPLE_PROTO|unix.NLA_F_NESTED, nil)
	ports.AddRtAttr(nl.CTA_PROTO_NUM, []byte{unix.IPPROTO_TCP})
	ports.AddRtAttr(nl.CTA_PROTO_SRC_PORT, nl.BEUint16Attr(from.Port()))
	ports.AddRtAttr(nl.CTA_PROTO_DST_PORT, nl.BEUint16Attr(to.Port()))

	request := nl.NewNetlinkRequest(conntrackGet, unix.NLM_F_ACK)
	request.AddData(&nl.Nfgenmsg{NfgenFamily: family})
	request.AddData(tuple)
	answers, _ := request.Execute(unix.NETLINK_NETFILTER, 0) // there may be no entry, or no conntrack
	if len(answers) == 0 || len(answers[0]) < conntrackHead {
		return netip.AddrPort{}
	}

	reply := sockdiag.Attribute(answers[0][conntrackHead:], nl.CTA_TUPLE_REPLY)
	ip, ok := netip.AddrFromSlice(sockdiag.Attribute(sockdiag.Attribute(reply, nl.CTA_TUPLE_IP), uint16(source)))
	port := sockdiag.Attribute(sockdiag.Attribute(reply, nl.CTA_TUPLE_PROTO), nl.CTA_PROTO_SRC_PORT)
	if !ok || len(port) != 2 {
		return netip.AddrPort{}
	}
	if answerer := netip.AddrPortFrom(ip, binary.BigEndian.Uint16(port)); answerer != to {
		return answerer
	}
	return netip.AddrPort{}
}
