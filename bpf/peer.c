// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)

//go:build ignore

/* getpeername(): a caller is told the address that it dialled. */

#include "endpoint.h"

static __always_inline int on_getpeername(struct bpf_sock_addr *ctx, enum family family)
{
	struct tag *tag = bpf_sk_storage_get(&apivip_tags, ctx->sk, NULL, 0);

	if (tag && tag->state != TAG_BYPASS)
		write_address(ctx, family, &tag->vip);
	return PROCEED;
}

SEC("cgroup/getpeername4")
int apivip_peer4(struct bpf_sock_addr *ctx)
{
	return on_getpeername(ctx, IPV4);
}

SEC("cgroup/getpeername6")
int apivip_peer6(struct bpf_sock_addr *ctx)
{
	return on_getpeername(ctx, IPV6);
}
