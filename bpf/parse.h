/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */

/* Reading a frame. Only whole TCP segments, and ICMP errors about them, are
 * understood. Fragments and truncated packets are ignored.
 */

#pragma once

#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>

#include "endpoint.h"
#include "frame.h"

#define MAX_VLAN_TAGS 2
#define VLAN_TAG_SIZE 4
#define MAX_IPV6_EXTENSIONS 2
#define FRAGMENT_BITS 0x3fff

#define ICMP_HEADER_SIZE 8
#define ICMP_CHECKSUM 2
#define ICMP_UNREACHABLE 3
#define ICMP_TOO_BIG_CODE 4
#define ICMP_EXPIRED 11
#define ICMP_BAD_HEADER 12
#define ICMP6_UNREACHABLE 1
#define ICMP6_BAD_HEADER 4 /* the errors are 1 to 4 */

#define FIN 0x01
#define SYN 0x02
#define RST 0x04
#define ACK 0x10

struct tcp_header {
	__be16 source, dest;
	__be32 seq, ack;
	__u8 size, flags;
	__be16 window, check, urgent;
};

/* An ICMP error is treated as an answer to the segment that it quotes. It gets that
 * segment's endpoints reversed, and acknowledges its first sequence number.
 */
struct packet {
	struct endpoint from, to;
	__u32 seq, ack;
	__u32 payload;
	__u32 ip, transport;	     /* offsets in the frame */
	__u32 quoted_ip, quoted_tcp; /* zero unless the packet is an ICMP error */
	__u32 end;
	enum family family;
	__u16 check;
	__u8 flags;
	bool unreachable;
};

struct datagram {
	__u32 transport, end;
	__u8 protocol;
};

static __always_inline bool parse_ipv4(struct frame f, __u32 offset, struct endpoint *from,
				       struct endpoint *to, struct datagram *d)
{
	struct iphdr ip;

	if (!load(f, offset, &ip, sizeof(ip)) || ip.version != 4 || ip.ihl < 5 ||
	    ip.frag_off & bpf_htons(FRAGMENT_BITS))
		return false;
	words(from)[2] = words(to)[2] = bpf_htonl(0xffff);
	words(from)[3] = ip.saddr;
	words(to)[3] = ip.daddr;
	d->protocol = ip.protocol;
	d->transport = offset + ip.ihl * 4;
	/* Offloads make frames that are too long for the field. */
	d->end = ip.tot_len ? offset + bpf_ntohs(ip.tot_len) : size_of_frame(f);
	return true;
}

static __always_inline bool parse_ipv6(struct frame f, __u32 offset, struct endpoint *from,
				       struct endpoint *to, struct datagram *d)
{
	struct ipv6hdr ip;

	if (!load(f, offset, &ip, sizeof(ip)) || ip.version != 6)
		return false;
	__builtin_memcpy(words(from), &ip.saddr, sizeof(ip.saddr));
	__builtin_memcpy(words(to), &ip.daddr, sizeof(ip.daddr));
	/* These would pass for IPv4 in the maps. */
	if (family_of(from) == IPV4 || family_of(to) == IPV4)
		return false;
	d->protocol = ip.nexthdr;
	d->transport = offset + sizeof(ip);
	d->end = ip.payload_len ? d->transport + bpf_ntohs(ip.payload_len) : size_of_frame(f);

	for (int i = 0; i < MAX_IPV6_EXTENSIONS; i++) {
		struct ipv6_opt_hdr options __attribute__((aligned(2)));

		if (d->protocol != IPPROTO_HOPOPTS && d->protocol != IPPROTO_DSTOPTS)
			break;
		if (!load(f, d->transport, &options, sizeof(options)))
			return false;
		d->protocol = options.nexthdr;
		d->transport += (options.hdrlen + 1) * 8;
	}
	return true;
}

static __always_inline bool parse_ip(struct frame f, enum family family, __u32 offset,
				     struct endpoint *from, struct endpoint *to, struct datagram *d)
{
	return family == IPV4 ? parse_ipv4(f, offset, from, to, d) :
				parse_ipv6(f, offset, from, to, d);
}

static __always_inline bool parse_tcp(struct frame f, struct packet *p)
{
	struct tcp_header tcp;
	__u32 size;

	if (!load(f, p->transport, &tcp, sizeof(tcp)))
		return false;
	size = (tcp.size >> 4) * 4;
	if (size < sizeof(tcp) || p->transport + size > p->end)
		return false;
	p->from.port = bpf_ntohs(tcp.source);
	p->to.port = bpf_ntohs(tcp.dest);
	p->seq = bpf_ntohl(tcp.seq);
	p->ack = bpf_ntohl(tcp.ack);
	p->flags = tcp.flags & (FIN | SYN | RST | ACK);
	p->check = tcp.check;
	p->payload = p->end - p->transport - size;
	return true;
}

static __always_inline bool parse_error(struct frame f, struct packet *p)
{
	struct {
		__u8 type, code;
	} icmp __attribute__((aligned(2)));
	struct {
		__be16 source, dest;
		__be32 seq;
	} tcp; /* an error need not quote more than this */
	struct datagram quoted;

	if (!load(f, p->transport, &icmp, sizeof(icmp)))
		return false;
	if (p->family == IPV4) {
		if (icmp.type != ICMP_UNREACHABLE && icmp.type != ICMP_EXPIRED &&
		    icmp.type != ICMP_BAD_HEADER)
			return false;
		p->unreachable = icmp.type == ICMP_UNREACHABLE && icmp.code != ICMP_TOO_BIG_CODE;
	} else {
		if (icmp.type < ICMP6_UNREACHABLE || icmp.type > ICMP6_BAD_HEADER)
			return false;
		p->unreachable = icmp.type == ICMP6_UNREACHABLE;
	}

	p->quoted_ip = p->transport + ICMP_HEADER_SIZE;
	if (!parse_ip(f, p->family, p->quoted_ip, &p->to, &p->from, &quoted) ||
	    quoted.protocol != IPPROTO_TCP || quoted.transport + sizeof(tcp) > p->end ||
	    !load(f, quoted.transport, &tcp, sizeof(tcp)))
		return false;
	p->quoted_tcp = quoted.transport;
	p->to.port = bpf_ntohs(tcp.source);
	p->from.port = bpf_ntohs(tcp.dest);
	p->ack = bpf_ntohl(tcp.seq) + 1;
	return true;
}

/* Fills in a packet that is all zeros. XDP leaves errors to TC. */
static __always_inline bool parse(struct frame f, struct packet *p)
{
	__u32 offset = 2 * ETH_ALEN;
	struct datagram d;
	__be16 type;

	for (int tags = 0;; tags++, offset += VLAN_TAG_SIZE) {
		if (tags > MAX_VLAN_TAGS || !load(f, offset, &type, sizeof(type)))
			return false;
		if (type != bpf_htons(ETH_P_8021Q) && type != bpf_htons(ETH_P_8021AD))
			break;
	}
	if (type != bpf_htons(ETH_P_IP) && type != bpf_htons(ETH_P_IPV6))
		return false;
	p->family = type == bpf_htons(ETH_P_IP) ? IPV4 : IPV6;
	p->ip = offset + sizeof(type);

	if (!parse_ip(f, p->family, p->ip, &p->from, &p->to, &d) || d.end > size_of_frame(f))
		return false;
	p->transport = d.transport;
	p->end = d.end;
	if (d.protocol == IPPROTO_TCP)
		return parse_tcp(f, p);
	return !f.xdp && d.protocol == (p->family == IPV4 ? IPPROTO_ICMP : IPPROTO_ICMPV6) &&
	       parse_error(f, p);
}

static __always_inline bool is_error(struct packet *p)
{
	return p->quoted_ip;
}
