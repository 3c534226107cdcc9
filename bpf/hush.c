// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)

//go:build ignore

/* A filter that is attached for a few milliseconds of an eviction.
 *
 * A reset must carry the very sequence number that its target expects, and a
 * busy connection has moved on before we can send that. With nothing coming in
 * but resets, both of its ends stand still.
 */

#include <linux/if_ether.h>

#include "endpoint.h"

#define DROP 0
#define PASS 1

#define IPV6_HEADER_SIZE 40
#define TCP_FLAGS_OFFSET 13
#define SYN_OR_RST 0x06

const volatile struct endpoint hushed;

SEC("cgroup_skb/ingress")
int apivip_hush(struct __sk_buff *skb)
{
	struct endpoint backend = hushed;
	struct bpf_sock *sk = skb->sk;
	__u32 header_size = IPV6_HEADER_SIZE;
	struct tag *tag;
	__u8 byte;

	if (!sk || !(sk = bpf_sk_fullsock(sk)))
		return PASS;
	tag = bpf_sk_storage_get(&apivip_tags, sk, NULL, 0);
	if (!tag || tag->state == TAG_BYPASS || tag->multipath ||
	    !same_endpoint(&tag->backend, &backend))
		return PASS;

	if (skb->protocol == bpf_htons(ETH_P_IP)) {
		if (bpf_skb_load_bytes(skb, 0, &byte, 1))
			return PASS;
		header_size = (byte & 0xf) * 4;
	}
	if (bpf_skb_load_bytes(skb, header_size + TCP_FLAGS_OFFSET, &byte, 1))
		return PASS;
	return byte & SYN_OR_RST ? PASS : DROP;
}

char LICENSE[] SEC("license") = "Dual BSD/GPL";
