// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)

//go:build ignore

/* A filter that is attached only while connections are being cut. A socket that
 * the agent holds gets no segment but the agent's own.
 *
 * That keeps its sequence numbers still, and a FIN or RST must carry the very one
 * that it expects. It also keeps the server's RSTs from a client that was sent a
 * FIN, so its writes succeed until it has read the end.
 */

#include <linux/if_ether.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/tcp.h>

#include "failure.h"

#define DROP 0
#define PASS 1

/* The agent's segments carry this in their unused urgent pointer. A packet mark
 * could mean something to the node's routes or firewall.
 */
const volatile __u16 signature;

/* By socket cookie. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1 << 15);
	__type(key, __u64);
	__type(value, bool);
} apivip_held SEC(".maps");

static __always_inline bool read_tcp(struct __sk_buff *skb, struct tcphdr *tcp)
{
	struct iphdr ip;

	if (skb->protocol != bpf_htons(ETH_P_IP))
		return !bpf_skb_load_bytes(skb, sizeof(struct ipv6hdr), tcp, sizeof(*tcp));
	return !bpf_skb_load_bytes(skb, 0, &ip, sizeof(ip)) &&
	       !bpf_skb_load_bytes(skb, ip.ihl * 4, tcp, sizeof(*tcp));
}

SEC("cgroup_skb/ingress")
int apivip_hush(struct __sk_buff *skb)
{
	struct bpf_sock *sk = skb->sk;
	struct tcphdr tcp;
	struct tag *tag;
	__u64 cookie;

	if (!sk || !(sk = bpf_sk_fullsock(sk)))
		return PASS;
	tag = bpf_sk_storage_get(&apivip_tags, sk, NULL, 0);
	if (!tag)
		return PASS;
	cookie = bpf_get_socket_cookie(skb);
	if (!bpf_map_lookup_elem(&apivip_held, &cookie))
		return PASS;
	if (!read_tcp(skb, &tcp) || tcp.urg_ptr != bpf_htons(signature))
		return DROP;

	if (tcp.fin) {
		/* sockops.c would take this for an orderly end, and what the client
		 * retransmits from now on for a sign of packet loss.
		 */
		skip_for(&tag->vip, tag->tgid, tag->slot);
		tag->quiet_until = bpf_ktime_get_ns() + SKIP_LASTS;
	}
	return PASS;
}

char LICENSE[] SEC("license") = "Dual BSD/GPL";
