/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */

/* Whether a socket's dial to a VIP is steered, or passes through to the address itself.
 *
 * objection() decides that, and its outcome is the reason. The agent reads the outcome
 * from the counters and the index.
 */

#pragma once

#include "blocked.h"
#include "plain.h"

/* One connect() to a VIP. */
struct dial {
	struct pod_key key; /* the VIP, and the socket's network namespace */
	__u64 now;
	bool from_node;
};

/* The start of a program's name. To match a whole name, it includes the final NUL. */
struct name_prefix {
	__u32 bits;
	__u8 comm[16];
};

/* The programs for which a VIP with the flag daemons_only is steered. */
struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 16);
	__type(key, struct name_prefix);
	__type(value, bool);
} apivip_daemons SEC(".maps");

static __always_inline bool is_daemon(void)
{
	struct name_prefix name = { .bits = 8 * sizeof(name.comm) };

	bpf_get_current_comm(name.comm, sizeof(name.comm));
	return bpf_map_lookup_elem(&apivip_daemons, &name);
}

/* A process that dies gives up all its files first, and then the kernel closes them one by one.
 * A client that redials at once can so meet a listener that will never accept it.
 */
static __always_inline bool is_abandoned(struct bpf_sock *listener)
{
	struct sock *sock = (struct sock *)bpf_skc_to_tcp_sock(listener);
	struct file *file = sock ? sock->sk_socket->file : NULL;

	if (!file)
		return false;
	if (bpf_core_field_exists(file->f_ref))
		return file->f_ref.refcnt.counter < 0;
	return bpf_core_field_exists(file->f_count) && !file->f_count.counter;
}

static __always_inline bool has_listener(struct bpf_sock_addr *ctx, struct endpoint *address)
{
	struct bpf_sock_tuple tuple;
	struct bpf_sock *listener;
	bool abandoned;

	__builtin_memset(&tuple, 0, sizeof(tuple));
	if (family_of(address) == IPV4) {
		tuple.ipv4.daddr = words(address)[3];
		tuple.ipv4.dport = bpf_htons(address->port);
		listener = bpf_sk_lookup_tcp(ctx, &tuple, sizeof(tuple.ipv4), BPF_F_CURRENT_NETNS, 0);
	} else {
		tuple.ipv6.daddr[3] = words(address)[3];
		tuple.ipv6.dport = bpf_htons(address->port);
		listener = bpf_sk_lookup_tcp(ctx, &tuple, sizeof(tuple.ipv6), BPF_F_CURRENT_NETNS, 0);
	}
	if (!listener)
		return false;
	abandoned = is_abandoned(listener);
	bpf_sk_release(listener);
	return !abandoned;
}

/* Returns the reason to leave a dial alone, or STEERED if there is none. */
static __always_inline enum outcome objection(struct bpf_sock_addr *ctx, struct dial *dial,
					      struct vip *vip, struct lease *lease)
{
	struct endpoint *address = &dial->key.vip;

	if (vip->flags.daemons_only && !is_daemon())
		return NOT_VIP;
	if (!(vip->node_slots | vip->pod_slots))
		return NO_BACKEND;
	if (!dial->from_node) {
		if (!vip->pod_slots)
			return OUT_OF_SCOPE;
		if (!vip->flags.every_pod) {
			struct container caller = current_container();
			enum outcome outcome =
				pod_objection(network_of(ctx->sk), family_of(address), &caller);

			if (outcome != STEERED)
				return outcome;
		}
	}
	if (is_loopback(address)) {
		/* Whatever the agent last saw, nothing works here without a listener. */
		if (!has_listener(ctx, address))
			return STEERED;
		if (!vip->flags.shadows)
			return LISTENER;
	}
	if (is_orphaned(vip, lease, dial->now))
		return ORPHANED;
	if (!dial->from_node && pod_passes(ctx->sk, &dial->key, dial->now, &vip->flags))
		return STEERING_FAILED;
	return STEERED;
}
