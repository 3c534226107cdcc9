// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)

//go:build ignore

/* connect(): a dial to a VIP goes to a backend, and its socket gets a tag.
 *
 * No path denies the call. Whatever is missing, and wherever steering could do
 * harm, the address stays as the caller gave it and a counter says why.
 */

#include <linux/in.h>

#include "blocked.h"
#include "choose.h"
#include "endpoint.h"
#include "index.h"
#include "plain.h"

/* One connect() to a VIP. */
struct dial {
	struct pod_key key; /* the VIP, and the socket's network namespace */
	struct terms terms;
	__u64 now;
	bool from_node;
};

static __always_inline bool has_listener(struct bpf_sock_addr *ctx, struct endpoint *address)
{
	struct bpf_sock_tuple tuple;
	struct bpf_sock *listener;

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
	bpf_sk_release(listener);
	return true;
}

static __always_inline bool is_named(const char *comm, const char *name)
{
	char difference = 0;

#pragma unroll
	for (__u32 i = 0; i <= __builtin_strlen(name); i++)
		difference |= comm[i] ^ name[i];
	return !difference;
}

static __always_inline bool is_daemon(void)
{
	char comm[16] = {};

	bpf_get_current_comm(comm, sizeof(comm));
	return is_named(comm, "kubelet") || is_named(comm, "kube-proxy");
}

/* Returns the reason to leave a dial alone, or STEERED if there is none. */
static __always_inline enum outcome objection(struct bpf_sock_addr *ctx, struct dial *dial,
					      struct vip *vip, struct node *node)
{
	struct endpoint *address = &dial->key.vip;

	if (dial->terms.daemons_only && !is_daemon())
		return NOT_VIP;
	if (!(vip->node_slots | vip->pod_slots))
		return NO_BACKEND;
	if (!dial->from_node) {
		if (!vip->pod_slots)
			return OUT_OF_SCOPE;
		if (!dial->terms.every_pod) {
			struct net *net = network_of(ctx->sk);

			if (has_own_netfilter(net, family_of(address)))
				return OWN_NETFILTER;
			if (is_nested(net))
				return NESTED;
		}
	}
	if (is_loopback(address)) {
		/* Whatever the agent last saw, nothing works here without a listener. */
		if (!has_listener(ctx, address))
			return STEERED;
		if (!dial->terms.shadows)
			return LISTENER;
	}
	if (is_orphaned(node, dial->terms.works, dial->now))
		return ORPHANED;
	if (!dial->from_node && pod_passes(ctx->sk, &dial->key, dial->now, &dial->terms))
		return STEERING_FAILED;
	return STEERED;
}

static __always_inline enum outcome steer(struct bpf_sock_addr *ctx, enum family family,
					  struct dial *dial, struct vip *vip)
{
	struct round_robin_key key = { .vip = dial->key.vip,
				       .tgid = bpf_get_current_pid_tgid() >> 32 };
	struct round_robin *rr = round_robin_of(&key);
	struct backend_filter filter = { dial->from_node, EITHER, .distant = dial->terms.distant };
	struct baseline *baseline = this_baseline();
	struct endpoint backend = {};
	struct tag *tag;
	__u32 slot;

	if (!rr || !baseline)
		return NO_MEMORY;
	filter.process = (__u64)baseline->seed << 32 | key.tgid;
	slot = choose(vip, filter, rr, dial->now, &backend);
	if (slot == NO_SLOT)
		return NO_BACKEND;
	write_address(ctx, family, &backend);

	/* Without a tag the connection still works. It only cannot be moved. */
	tag = bpf_sk_storage_get(&apivip_tags, ctx->sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);
	if (!tag)
		return NO_MEMORY;
	tag->quiet_until = dial->now;
	tag->state = TAG_STEERED;
	tag->vip = key.vip;
	tag->backend = backend;
	tag->tgid = key.tgid;
	tag->pool = vip->pool;
	tag->slot = slot;
	tag->from_node = dial->from_node;
	bpf_get_current_comm(tag->comm, sizeof(tag->comm));
	if (!dial->from_node)
		steering_began(&dial->key, dial->now);
	return STEERED;
}

static __always_inline enum outcome on_connect(struct bpf_sock_addr *ctx, enum family family,
					       struct endpoint *address)
{
	struct dial dial = { .key.vip = *address };
	struct tag *tag = bpf_sk_storage_get(&apivip_tags, ctx->sk, NULL, 0);
	enum outcome outcome;
	struct node *node;
	struct vip *vip;

	if (tag) {
		if (tag->state == TAG_BYPASS)
			return BYPASSED;
		if (tag->state == TAG_STEERED && same_endpoint(&tag->backend, &dial.key.vip))
			return DONE_BEFORE;
		/* The socket is being reused, and the tag tells of its past. */
		bpf_sk_storage_delete(&apivip_tags, ctx->sk);
	}

	vip = bpf_map_lookup_elem(&apivip_vips, &dial.key.vip);
	node = this_node();
	if (!vip || !node)
		return NOT_VIP;
	if (is_passing(ctx->sk, &dial.key.vip))
		return DONE_BEFORE;

	dial.key.netns = bpf_get_netns_cookie(ctx);
	dial.from_node = dial.key.netns == node->netns_cookie;
	dial.terms = terms_of(&dial.key.vip);
	dial.now = bpf_ktime_get_ns();
	outcome = objection(ctx, &dial, vip, node);
	return outcome == STEERED ? steer(ctx, family, &dial, vip) : outcome;
}

static __always_inline void record(enum outcome outcome)
{
	switch (outcome) {
	case STEERED:
		count(steered);
		break;
	case NOT_VIP:
		count(not_vip);
		break;
	case BYPASSED:
		count(bypassed);
		break;
	case NO_BACKEND:
		count(no_backend);
		break;
	case OUT_OF_SCOPE:
		count(out_of_scope);
		break;
	case ORPHANED:
		count(orphaned);
		break;
	case NO_MEMORY:
		count(no_memory);
		break;
	case OWN_NETFILTER:
		count_in(apivip_spared, own_netfilter);
		break;
	case NESTED:
		count_in(apivip_spared, nested);
		break;
	case STEERING_FAILED:
		count_in(apivip_spared, steering_failed);
		break;
	case LISTENER:
		count_in(apivip_spared, listener);
		break;
	case DONE_BEFORE:
		break;
	}
}

/* With attach: auto, a dial meets the hook on a child of the root cgroup, and
 * then on the root. There it is a backstop, for processes in the root itself
 * and in a child that is too new to have been hooked. It must not count the others again.
 */
static __always_inline bool counts_at_root(enum outcome outcome)
{
	struct baseline *baseline;

	if (outcome == STEERED || outcome == STEERING_FAILED)
		return true;
	baseline = this_baseline();
	return baseline && baseline->root_cgroup == bpf_get_current_cgroup_id();
}

static __always_inline int hook(struct bpf_sock_addr *ctx, enum family family, bool backstop)
{
	if (ctx->protocol == IPPROTO_TCP) {
		struct endpoint address = read_address(ctx, family);
		enum outcome outcome = on_connect(ctx, family, &address);

		if (outcome != STEERED && outcome != BYPASSED && outcome != DONE_BEFORE)
			note_unsteered(ctx->sk, &address, outcome);
		if (outcome != DONE_BEFORE && (!backstop || counts_at_root(outcome)))
			record(outcome);
	}
	return PROCEED;
}

SEC("cgroup/connect4")
int apivip_connect4(struct bpf_sock_addr *ctx)
{
	return hook(ctx, IPV4, false);
}

SEC("cgroup/connect6")
int apivip_connect6(struct bpf_sock_addr *ctx)
{
	return hook(ctx, IPV6, false);
}

SEC("cgroup/connect4")
int apivip_root4(struct bpf_sock_addr *ctx)
{
	return hook(ctx, IPV4, true);
}

SEC("cgroup/connect6")
int apivip_root6(struct bpf_sock_addr *ctx)
{
	return hook(ctx, IPV6, true);
}
