// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)

//go:build ignore

/* connect(): a dial to a VIP goes to a backend, and its socket gets a tag.
 *
 * No path denies the call. Whatever is missing, the address stays as the
 * caller gave it and a counter says why.
 */

#include <linux/in.h>

#include "choose.h"
#include "endpoint.h"

/* Whether the VIP applies to a dial from outside the node's own namespace. */
static __always_inline bool serves_pods(struct vip *vip, struct node *node, __u64 now)
{
	if (!vip->pod_slots && vip->node_slots) {
		count(out_of_scope);
		return false;
	}
	if (now >= node->pods_until) {
		count(orphaned);
		return false;
	}
	return true;
}

static __always_inline void steer(struct bpf_sock_addr *ctx, enum family family,
				  struct endpoint *address, struct vip *vip)
{
	struct rotor_key key = { .vip = *address, .tgid = bpf_get_current_pid_tgid() >> 32 };
	struct node *node = this_node();
	__u64 now = bpf_ktime_get_ns();
	struct endpoint backend = {};
	struct rotor *rotor;
	struct tag *tag;
	bool from_node;
	__u32 slot;

	if (!node)
		return;
	from_node = bpf_get_netns_cookie(ctx) == node->netns_cookie;
	if (!from_node && !serves_pods(vip, node, now))
		return;

	rotor = rotor_of(&key);
	if (!rotor) {
		count(no_memory);
		return;
	}
	slot = choose(vip, (struct wish){ from_node, EITHER }, rotor, now, &backend);
	if (slot == NO_SLOT) {
		count(no_backend);
		return;
	}
	write_address(ctx, family, &backend);

	/* Without a tag the connection still works. It only cannot be moved. */
	tag = bpf_sk_storage_get(&apivip_tags, ctx->sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);
	if (!tag) {
		count(no_memory);
		return;
	}
	tag->state = TAG_STEERED;
	tag->vip = *address;
	tag->backend = backend;
	tag->tgid = key.tgid;
	tag->pool = vip->pool;
	tag->slot = slot;
	tag->from_node = from_node;
	bpf_get_current_comm(tag->comm, sizeof(tag->comm));
	count(steered);
}

static __always_inline int on_connect(struct bpf_sock_addr *ctx, enum family family)
{
	struct endpoint address;
	struct tag *tag;
	struct vip *vip;

	if (ctx->protocol != IPPROTO_TCP)
		return PROCEED;
	address = read_address(ctx, family);

	tag = bpf_sk_storage_get(&apivip_tags, ctx->sk, NULL, 0);
	if (tag) {
		if (tag->state == TAG_BYPASS) {
			count(bypassed);
			return PROCEED;
		}
		/* Two copies of this hook run during an upgrade, and the other
		 * one has just done the work.
		 */
		if (tag->state == TAG_STEERED && same_endpoint(&tag->backend, &address))
			return PROCEED;
		/* The socket is being reused, and the tag tells of its past. */
		bpf_sk_storage_delete(&apivip_tags, ctx->sk);
	}

	vip = bpf_map_lookup_elem(&apivip_vips, &address);
	if (vip)
		steer(ctx, family, &address, vip);
	else
		count(not_vip);
	return PROCEED;
}

SEC("cgroup/connect4")
int apivip_connect4(struct bpf_sock_addr *ctx)
{
	return on_connect(ctx, IPV4);
}

SEC("cgroup/connect6")
int apivip_connect6(struct bpf_sock_addr *ctx)
{
	return on_connect(ctx, IPV6);
}
