/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */

/* Access to a frame's bytes, under both TC and XDP. Each program is one or the
 * other, so the compiler keeps only one half of each function.
 */

#pragma once

#include <linux/pkt_cls.h>

#include "maps.h"

/* What a TC program returns to hand the frame to the next program. */
#define NEXT TC_ACT_UNSPEC

#define MAX_HEADERS 1024

struct frame {
	void *ctx;
	bool xdp;
	/* The TCP checksum is left to the device, and holds the sum of the
	 * pseudo-header alone. Under TC the helpers know that by themselves.
	 */
	bool offloaded;
};

static __always_inline __u32 size_of_frame(struct frame f)
{
	struct __sk_buff *skb = f.ctx;
	struct xdp_md *xdp = f.ctx;

	return f.xdp ? (long)xdp->data_end - (long)xdp->data : skb->len;
}

static __always_inline void *xdp_bytes(struct xdp_md *xdp, __u64 offset, __u32 size)
{
	void *bytes;

	barrier_var(offset);
	if (offset > MAX_HEADERS)
		return NULL;
	bytes = (void *)(long)xdp->data + offset;
	barrier_var(bytes);
	return bytes + size <= (void *)(long)xdp->data_end ? bytes : NULL;
}

static __always_inline bool copy(void *to, void *from, __u32 size)
{
	if (!to || !from)
		return false;
	__builtin_memcpy(__builtin_assume_aligned(to, 2), __builtin_assume_aligned(from, 2), size);
	return true;
}

static __always_inline bool load(struct frame f, __u32 offset, void *to, __u32 size)
{
	if (f.xdp)
		return copy(to, xdp_bytes(f.ctx, offset, size), size);
	return !bpf_skb_load_bytes(f.ctx, offset, to, size);
}

static __always_inline bool store(struct frame f, __u32 offset, void *from, __u32 size, __u64 flags)
{
	if (f.xdp)
		return copy(xdp_bytes(f.ctx, offset, size), from, size);
	return !bpf_skb_store_bytes(f.ctx, offset, from, size, flags);
}

static __always_inline __u16 fold(__u64 sum)
{
	sum = (sum & 0xffffffff) + (sum >> 32);
	sum = (sum & 0xffff) + (sum >> 16);
	sum = (sum & 0xffff) + (sum >> 16);
	return sum + (sum >> 16);
}

/* Which part of the packet has changed, for the update of its checksum. */
enum part { IP_HEADER, PSEUDO_HEADER, SEGMENT };

static __always_inline bool adjust_checksum(struct frame f, __u32 offset, enum part part,
					    __u32 change)
{
	__u16 *check;

	if (!f.xdp && part == IP_HEADER)
		return !bpf_l3_csum_replace(f.ctx, offset, 0, change, 0);
	if (!f.xdp)
		return !bpf_l4_csum_replace(f.ctx, offset, 0, change,
					    part == PSEUDO_HEADER ? BPF_F_PSEUDO_HDR : 0);

	check = xdp_bytes(f.ctx, offset, sizeof(*check));
	if (!check)
		return false;
	if (part == IP_HEADER || !f.offloaded)
		*check = ~fold((__u64)(*check ^ 0xffff) + change);
	else if (part == PSEUDO_HEADER)
		*check = fold((__u64)*check + change);
	return true;
}
