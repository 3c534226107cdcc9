// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)

//go:build ignore

/* A filter that is attached only while connections are being cut. A socket that
 * the agent holds gets no segment but the agent's own.
 *
 * That stops the socket's sequence numbers from changing, and a FIN or RST must carry
 * exactly the number that it expects. It also keeps the server's RSTs from a client that was sent a
 * FIN, so its writes succeed until it has read the end.
 */

#include "failure.h"
#include "segment.h"

/* By socket cookie. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1 << 15);
	__type(key, __u64);
	__type(value, bool);
} apivip_held SEC(".maps");

SEC("cgroup_skb/ingress")
int apivip_hush(struct __sk_buff *skb)
{
	__u64 cookie = bpf_get_socket_cookie(skb);
	struct bpf_sock *sk = skb->sk;
	struct tcphdr tcp;
	struct tag *tag;

	if (!bpf_map_lookup_elem(&apivip_held, &cookie) || !sk || !(sk = bpf_sk_fullsock(sk)))
		return PASS;
	if (!is_agents(skb, &tcp))
		return DROP;

	tag = bpf_sk_storage_get(&apivip_tags, sk, NULL, 0);
	if (tag && tcp.fin) {
		/* sockops.c would take this for an orderly end, and what the client
		 * retransmits from now on for a sign of packet loss.
		 */
		skip_for(&tag->vip, tag->tgid, tag->slot);
		tag->quiet_until = bpf_ktime_get_ns() + SKIP_LASTS;
	}
	return PASS;
}

char LICENSE[] SEC("license") = "Dual BSD/GPL";
