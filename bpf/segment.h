/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */

/* Lets a cgroup's ingress filters tell the agent's segments from all others. */

#pragma once

#include "header.h"

/* The agent's segments carry this in their unused urgent pointer. A packet mark
 * could mean something to the node's routes or firewall.
 */
const volatile __u16 signature;

static __always_inline bool is_agents(struct __sk_buff *skb, struct tcphdr *tcp)
{
	return read_tcp(skb, tcp) && tcp->urg_ptr == bpf_htons(signature);
}
