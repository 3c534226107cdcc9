// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)

//go:build ignore

/* connect(): a dial to a VIP goes to a backend, and its socket gets a tag.
 *
 * The hook never denies the call. If anything is missing, or if steering could do
 * harm, the address stays as the caller gave it and a counter says why.
 */

#include <linux/in.h>

#include "choose.h"
#include "etcd.h"
#include "index.h"
#include "passthrough.h"

static __always_inline enum outcome steer(struct bpf_sock_addr *ctx, enum family family,
					  struct dial *dial, struct vip *vip)
{
	struct round_robin_key key = { .vip = dial->key.vip,
				       .tgid = bpf_get_current_pid_tgid() >> 32 };
	struct round_robin *rr = round_robin_of(&key);
	struct backend_filter filter = { dial->from_node, EITHER, .prefer_near = true };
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

	/* Without a tag the connection still works, but the agent cannot move it. */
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
	struct lease *lease;
	struct vip *vip;

	if (tag) {
		if (tag->state == TAG_BYPASS)
			return BYPASSED;
		if (tag->state == TAG_STEERED && same_endpoint(&tag->backend, &dial.key.vip))
			return DONE_BEFORE;
		/* The socket is being reused, and the tag describes its last connection. */
		bpf_sk_storage_delete(&apivip_tags, ctx->sk);
	}

	vip = bpf_map_lookup_elem(&apivip_vips_v2, &dial.key.vip);
	lease = agent_lease();
	if (!vip || !lease)
		return NOT_VIP;
	if (is_passing(ctx->sk, &dial.key.vip))
		return DONE_BEFORE;

	dial.key.netns = bpf_get_netns_cookie(ctx);
	dial.from_node = dial.key.netns == lease->node_netns;
	dial.now = bpf_ktime_get_ns();
	outcome = objection(ctx, &dial, vip, lease);
	return outcome == STEERED ? steer(ctx, family, &dial, vip) : outcome;
}

/* With attach: auto, a dial meets the hook on a child of the root cgroup, and
 * then on the root. The root's copy is a fallback, for processes in the root itself
 * or in a child that is too new to have been hooked. It must not count other dials twice.
 */
static __always_inline bool counts_at_root(enum outcome outcome)
{
	struct baseline *baseline;

	if (outcome == STEERED || outcome == STEERING_FAILED)
		return true;
	baseline = this_baseline();
	return baseline && baseline->root_cgroup == bpf_get_current_cgroup_id();
}

static __always_inline int hook(struct bpf_sock_addr *ctx, enum family family, bool fallback)
{
	if (ctx->protocol == IPPROTO_TCP) {
		struct endpoint address = read_address(ctx, family);
		enum outcome outcome = on_connect(ctx, family, &address);

		if (outcome == NOT_VIP && is_loopback(&address))
			fail_over_etcd(ctx, family, &address);
		if (outcome != STEERED && outcome != BYPASSED && outcome != DONE_BEFORE)
			note_unsteered(ctx->sk, &address, outcome);
		if (outcome != DONE_BEFORE && (!fallback || counts_at_root(outcome)))
			count(outcome);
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
