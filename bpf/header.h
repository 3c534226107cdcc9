/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */

/* Reads a TCP header in a cgroup's packet hook, where the data begins with the IP header. */

#pragma once

#include <linux/if_ether.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/tcp.h>

#include "maps.h"

#define DROP 0
#define PASS 1

/* Returns the offset of the payload, or zero if the header cannot be read. */
static __always_inline __u32 read_tcp(struct __sk_buff *skb, struct tcphdr *tcp)
{
	__u32 at = sizeof(struct ipv6hdr);
	struct iphdr ip;

	if (skb->protocol == bpf_htons(ETH_P_IP)) {
		if (bpf_skb_load_bytes(skb, 0, &ip, sizeof(ip)))
			return 0;
		at = ip.ihl * 4;
	}
	return bpf_skb_load_bytes(skb, at, tcp, sizeof(*tcp)) ? 0 : at + tcp->doff * 4;
}
