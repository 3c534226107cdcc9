/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */

/* Changing a frame: the one translation that guests and rescue share. */

#pragma once

#include "parse.h"

enum end { SOURCE, DESTINATION };

static __always_inline __u32 address_offset(enum family family, __u32 ip, enum end end)
{
	if (family == IPV4)
		return ip + offsetof(struct iphdr, saddr) + end * sizeof(struct in_addr);
	return ip + offsetof(struct ipv6hdr, saddr) + end * sizeof(struct in6_addr);
}

/* Writes an address, and updates the checksum of an IPv4 header. An IPv6 header
 * has none to make up for the change, so a device's sum of the whole frame has
 * to follow it, unless the caller's next change evens it out.
 */
static __always_inline bool set_address(struct frame f, enum family family, __u32 ip, enum end end,
					struct endpoint *new, __u32 change, bool evened_out)
{
	__u32 offset = address_offset(family, ip, end);

	if (family == IPV6)
		return store(f, offset, new->addr, sizeof(new->addr),
			     evened_out ? 0 : BPF_F_RECOMPUTE_CSUM);
	return store(f, offset, &words(new)[3], sizeof(struct in_addr), 0) &&
	       adjust_checksum(f, ip + offsetof(struct iphdr, check), IP_HEADER, change);
}

static __always_inline bool set_port(struct frame f, __u32 tcp, enum end end, struct endpoint *old,
				     struct endpoint *new, __u32 check)
{
	__be16 port = bpf_htons(new->port);

	return store(f, tcp + end * sizeof(port), &port, sizeof(port), 0) &&
	       adjust_checksum(f, check, SEGMENT, (bpf_htons(old->port) ^ 0xffff) + port);
}

/* The quoted segment's own checksum stays as it is. It covers bytes that the
 * error may have left out, so nobody checks it.
 */
static __always_inline bool translate_error(struct frame f, struct packet *p, enum end end,
					    struct endpoint *old, struct endpoint *new, __u32 change)
{
	__u32 check = p->transport + ICMP_CHECKSUM, outer = address_offset(p->family, p->ip, end);
	struct endpoint sender = *old;

	if (!set_address(f, p->family, p->quoted_ip, !end, new, change, true) ||
	    (p->family == IPV6 && !adjust_checksum(f, check, SEGMENT, change)) ||
	    !set_port(f, p->quoted_tcp, !end, old, new, check))
		return false;

	if (p->family == IPV4 ? !load(f, outer, &words(&sender)[3], sizeof(struct in_addr)) :
				!load(f, outer, sender.addr, sizeof(sender.addr)))
		return false;
	if (!same_address(&sender, old)) /* a router on the way */
		return true;
	return set_address(f, p->family, p->ip, end, new, change, false) &&
	       (p->family == IPV4 || adjust_checksum(f, check, PSEUDO_HEADER, change));
}

/* Gives one end of a packet another endpoint of the same family. It fails only
 * if there is no memory, and the frame must then be dropped.
 */
static __always_inline bool translate(struct frame f, struct packet *p, enum end end,
				      struct endpoint *new)
{
	struct endpoint *old = end == SOURCE ? &p->from : &p->to;
	__u32 change = bpf_csum_diff(words(old), sizeof(old->addr), words(new), sizeof(new->addr), 0);
	__u32 check = p->transport + offsetof(struct tcp_header, check);

	if (!f.xdp && is_error(p))
		return translate_error(f, p, end, old, new, change);
	return set_address(f, p->family, p->ip, end, new, change, false) &&
	       adjust_checksum(f, check, PSEUDO_HEADER, change) &&
	       set_port(f, p->transport, end, old, new, check);
}

/* The sum of the pseudo-header, for a segment of this length. */
static __always_inline __u16 pseudo_sum(struct packet *p, __u32 length)
{
	__u64 sum = bpf_htonl(length) + (__u64)bpf_htons(IPPROTO_TCP);

	/* In such a sum the ffff before an IPv4 address is zero. */
	for (int i = 0; i < 4; i++)
		sum += (__u64)words(&p->from)[i] + words(&p->to)[i];
	return fold(sum);
}

static __always_inline bool set_length(struct frame f, struct packet *p, __u32 end)
{
	__be16 old, new;
	__u32 offset;

	if (p->family == IPV6) {
		new = bpf_htons(end - p->ip - sizeof(struct ipv6hdr));
		return store(f, p->ip + offsetof(struct ipv6hdr, payload_len), &new, sizeof(new), 0);
	}
	new = bpf_htons(end - p->ip);
	offset = p->ip + offsetof(struct iphdr, tot_len);
	return load(f, offset, &old, sizeof(old)) && store(f, offset, &new, sizeof(new), 0) &&
	       adjust_checksum(f, p->ip + offsetof(struct iphdr, check), IP_HEADER,
			       (old ^ 0xffff) + new);
}

/* Turns a segment into the RST with which a host that does not know the
 * connection would answer it. For TC only.
 */
static __always_inline bool turn_into_reset(struct frame f, struct packet *p)
{
	struct tcp_header tcp = {
		.source = bpf_htons(p->to.port),
		.dest = bpf_htons(p->from.port),
		.seq = bpf_htonl(p->ack),
		.size = sizeof(tcp) / 4 << 4,
		.flags = RST,
		.check = 0xffff, /* zero, whether the device is to finish it or not */
	};
	__u32 check = p->transport + offsetof(struct tcp_header, check);
	__u32 end = p->transport + sizeof(tcp);
	__u16 macs[ETH_ALEN];

	return !bpf_skb_change_tail(f.ctx, end, 0) && set_length(f, p, end) &&
	       load(f, 0, macs, sizeof(macs)) && store(f, 0, &macs[ETH_ALEN / 2], ETH_ALEN, 0) &&
	       store(f, ETH_ALEN, macs, ETH_ALEN, 0) &&
	       set_address(f, p->family, p->ip, SOURCE, &p->to, 0, true) &&
	       set_address(f, p->family, p->ip, DESTINATION, &p->from, 0, true) &&
	       store(f, p->transport, &tcp, sizeof(tcp), 0) &&
	       adjust_checksum(f, check, PSEUDO_HEADER, pseudo_sum(p, sizeof(tcp))) &&
	       adjust_checksum(f, check, SEGMENT,
			       bpf_csum_diff(NULL, 0, (__be32 *)&tcp, sizeof(tcp), 0));
}
