// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)

//go:build ignore

/* What becomes of a tagged socket.
 *
 *   STEERED --SYN sent--> CONNECTING --answered--> ESTABLISHED
 *
 * A failure on the way makes that process skip the backend for a while. A
 * refusal in the node's own namespace makes every process skip it, with or
 * without an agent. The agent hears of refusals and retransmissions, and takes
 * each only as a reason to look for itself.
 */

#include <asm-generic/errno.h>

#include <bpf/bpf_core_read.h>

#include "maps.h"

#define MARK_LASTS (1 * SECOND)
/* Longer than the second that client-go waits before it tries again. */
#define SKIP_LASTS (3 * SECOND)
#define EVENT_SPACING (100 * MILLISECOND)

/* The kernel's fields that no helper gives. The loader finds their offsets. */
struct sock {
	int sk_err;
} __attribute__((preserve_access_index));

struct tcp_sock {
	__u32 write_seq;
	bool is_mptcp;
} __attribute__((preserve_access_index));

static __always_inline void tell_agent(enum event_kind kind, struct tag *tag)
{
	struct event event = { .kind = kind, .backend = tag->backend };

	if (bpf_ringbuf_output(&apivip_events, &event, sizeof(event), 0))
		count(events_lost);
}

static __always_inline void skip_for_process(struct tag *tag)
{
	struct rotor_key key = { .vip = tag->vip, .tgid = tag->tgid };
	struct rotor *rotor = bpf_map_lookup_elem(&apivip_rotors, &key);

	if (!rotor)
		return;
	rotor->failed_slot = tag->slot;
	rotor->failed_until = bpf_ktime_get_ns() + SKIP_LASTS;
}

static __always_inline void mark_for_all(struct tag *tag)
{
	struct marks *marks = bpf_map_lookup_elem(&apivip_marks, &tag->pool);
	__u64 until = bpf_ktime_get_ns() + MARK_LASTS;

	if (!marks)
		return;
	marks->until[tag->slot % MAX_BACKENDS] = until;
	marks->latest = until;
}

static __always_inline void on_syn(struct bpf_sock_ops *ops, struct tcp_sock *tcp, struct tag *tag)
{
	/* Other programs on this hook keep their flags. */
	__u32 flags = ops->bpf_sock_ops_cb_flags | BPF_SOCK_OPS_RETRANS_CB_FLAG;

	if (tag->state != TAG_BYPASS) {
		flags |= BPF_SOCK_OPS_STATE_CB_FLAG;
		tag->state = TAG_CONNECTING;
		tag->send_base = tcp->write_seq;
	}
	bpf_sock_ops_cb_flags_set(ops, flags);
}

static __always_inline void on_established(struct bpf_sock_ops *ops, struct tcp_sock *tcp,
					   struct tag *tag)
{
	if (tag->state != TAG_CONNECTING)
		return;
	tag->state = TAG_ESTABLISHED;
	tag->receive_base = ops->rcv_nxt - ops->bytes_received;
	if (bpf_core_field_exists(tcp->is_mptcp))
		tag->multipath = tcp->is_mptcp;
	count(established);
}

static __always_inline void on_retransmit(struct tag *tag)
{
	__u64 now = bpf_ktime_get_ns();

	if (now < tag->quiet_until)
		return;
	tag->quiet_until = now + EVENT_SPACING;
	tell_agent(EVENT_RETRANSMITTED, tag);
}

static __always_inline void on_connect_failed(struct bpf_sock_ops *ops, int error, struct tag *tag)
{
	if (error == ECONNREFUSED) {
		count(refused);
		skip_for_process(tag);
		/* A pod's own firewall can refuse too, so a pod speaks only
		 * for itself.
		 */
		if (tag->from_node)
			mark_for_all(tag);
		tell_agent(EVENT_REFUSED, tag);
	} else if (error || ops->total_retrans) {
		count(unanswered);
		skip_for_process(tag);
	} else {
		count(abandoned);
	}
}

static __always_inline void on_state(struct bpf_sock_ops *ops, struct tcp_sock *tcp,
				     struct tag *tag)
{
	__u32 from = ops->args[0], to = ops->args[1];
	int error = ((struct sock *)tcp)->sk_err;

	if (tag->state == TAG_BYPASS)
		return;
	if (from == BPF_TCP_SYN_SENT && to == BPF_TCP_CLOSE)
		on_connect_failed(ops, error, tag);
	/* Broken by the network, or given up while its data went unanswered. */
	else if (from == BPF_TCP_ESTABLISHED && (error || ops->retrans_out))
		skip_for_process(tag);
}

SEC("sockops")
int apivip_sockops(struct bpf_sock_ops *ops)
{
	struct bpf_sock *sk = ops->sk;
	struct tcp_sock *tcp;
	struct tag *tag;

	if (!sk)
		return 1;
	tag = bpf_sk_storage_get(&apivip_tags, sk, NULL, 0);
	if (!tag)
		return 1;
	tcp = bpf_skc_to_tcp_sock(sk);
	if (!tcp)
		return 1;

	switch (ops->op) {
	case BPF_SOCK_OPS_TCP_CONNECT_CB:
		on_syn(ops, tcp, tag);
		break;
	case BPF_SOCK_OPS_ACTIVE_ESTABLISHED_CB:
		on_established(ops, tcp, tag);
		break;
	case BPF_SOCK_OPS_RETRANS_CB:
		on_retransmit(tag);
		break;
	case BPF_SOCK_OPS_STATE_CB:
		on_state(ops, tcp, tag);
		break;
	}
	return 1;
}
