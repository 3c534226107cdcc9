/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */

/* Lets a cgroup's ingress filters tell the agent's segments from all others. */

#pragma once

#include <linux/if_ether.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/tcp.h>

#include "maps.h"

#define DROP 0
#define PASS 1

/* The agent's segments carry this in their unused urgent pointer. A packet mark
 * could mean something to the node's routes or firewall.
 */
const volatile __u16 signature;

static __always_inline bool read_tcp(struct __sk_buff *skb, struct tcphdr *tcp)
{
	struct iphdr ip;

	if (skb->protocol != bpf_htons(ETH_P_IP))
		return !bpf_skb_load_bytes(skb, sizeof(struct ipv6hdr), tcp, sizeof(*tcp));
	return !bpf_skb_load_bytes(skb, 0, &ip, sizeof(ip)) &&
	       !bpf_skb_load_bytes(skb, ip.ihl * 4, tcp, sizeof(*tcp));
}

static __always_inline bool is_agents(struct __sk_buff *skb, struct tcphdr *tcp)
{
	return read_tcp(skb, tcp) && tcp->urg_ptr == bpf_htons(signature);
}
