// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)

//go:build ignore

/* Reads the sequence numbers of sockets that have no tag, because they connected before
 * their address was steered.
 *
 * This filter is attached for a few milliseconds. The agent sends each socket a segment,
 * so that the filter runs even for an idle socket, and the filter drops that segment.
 */

#include "plain.h"
#include "segment.h"

struct reading {
	/* The agent fills this in, because the filter does not run in the socket's process. */
	struct container container;
	enum outcome pod_outcome; /* what the connect hook would say, if the socket is a pod's */
	__u32 send_base, receive_base; /* as in a tag */
	/* Nothing locks the socket, so one reading may be torn. Two that agree are not. */
	bool taken, confirmed;
	bool multipath;
};

/* By socket cookie. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1 << 15);
	__type(key, __u64);
	__type(value, struct reading);
} apivip_readings SEC(".maps");

SEC("cgroup_skb/ingress")
int apivip_sequence(struct __sk_buff *skb)
{
	__u64 cookie = bpf_get_socket_cookie(skb);
	struct reading *reading = bpf_map_lookup_elem(&apivip_readings, &cookie);
	struct bpf_sock *sk = skb->sk;
	__u32 send_base, receive_base;
	struct bpf_tcp_sock *numbers;
	struct tcp_sock *sock;
	struct tcphdr tcp;

	if (!reading || !sk || !(sk = bpf_sk_fullsock(sk)) || !is_agents(skb, &tcp) || !tcp.rst ||
	    tcp.seq || !(numbers = bpf_tcp_sock(sk)))
		return PASS;
	if (reading->confirmed)
		return DROP;

	send_base = numbers->snd_una - numbers->bytes_acked;
	receive_base = numbers->rcv_nxt - numbers->bytes_received;
	reading->pod_outcome = pod_objection(
		network_of(sk), skb->protocol == bpf_htons(ETH_P_IP) ? IPV4 : IPV6, &reading->container);
	sock = bpf_skc_to_tcp_sock(sk);
	if (sock && bpf_core_field_exists(sock->is_mptcp))
		reading->multipath = sock->is_mptcp;
	reading->confirmed = reading->taken && reading->send_base == send_base &&
			     reading->receive_base == receive_base;
	reading->send_base = send_base;
	reading->receive_base = receive_base;
	reading->taken = true;
	return DROP;
}

char LICENSE[] SEC("license") = "Dual BSD/GPL";
