// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)

//go:build ignore

/* Watches what the apiserver's clients send. It changes and drops no packet.
 *
 * All other traffic pays for a look at its socket's storage, and one in a map that is nearly empty.
 */

#include "streams.h"
#include "waits.h"

SEC("cgroup_skb/egress")
int apivip_egress(struct __sk_buff *skb)
{
	struct bpf_sock *sk = skb->sk;
	struct bpf_tcp_sock *numbers;
	struct stream *stream;
	__u32 payload, length;
	struct tcphdr tcp;
	struct tag *tag;
	__u64 cookie;
	bool steered, unsure, resent;

	if (!sk || !(sk = bpf_sk_fullsock(sk)) || !(numbers = bpf_tcp_sock(sk)))
		return PASS;
	cookie = bpf_get_socket_cookie(skb);
	tag = bpf_sk_storage_get(&apivip_tags, sk, NULL, 0);
	stream = bpf_map_lookup_elem(&apivip_streams, &cookie);
	steered = tag && tag->state == TAG_ESTABLISHED && !tag->pool && sk->state == BPF_TCP_ESTABLISHED;
	unsure = stream && !stream->certain;
	if ((!steered && !unsure) || !(payload = read_tcp(skb, &tcp)))
		return PASS;

	length = skb->len - payload;
	resent = length && bpf_ntohl(tcp.seq) != numbers->snd_nxt;
	if (steered)
		follow_wait(sk, numbers, cookie, tag, length, resent);
	if (unsure)
		follow_stream(skb, numbers, cookie, stream, payload, length && !resent);
	return PASS;
}
