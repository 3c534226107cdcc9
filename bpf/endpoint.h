/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */

/* Conversions between an endpoint and the address that a socket call carries. */

#pragma once

#include "maps.h"

/* What a sock_addr program returns to let the call go on. */
#define PROCEED 1

enum family { IPV4, IPV6, EITHER };

static __always_inline __u32 *words(struct endpoint *e)
{
	return (__u32 *)e->addr;
}

static __always_inline bool same_address(struct endpoint *a, struct endpoint *b)
{
	__u32 difference = (words(a)[0] ^ words(b)[0]) | (words(a)[1] ^ words(b)[1]) |
			   (words(a)[2] ^ words(b)[2]) | (words(a)[3] ^ words(b)[3]);

	barrier_var(difference); /* one branch for the verifier to follow, and not four */
	return !difference;
}

static __always_inline bool same_endpoint(struct endpoint *a, struct endpoint *b)
{
	return a->port == b->port && same_address(a, b);
}

static __always_inline enum family family_of(struct endpoint *e)
{
	return words(e)[0] | words(e)[1] | (words(e)[2] ^ bpf_htonl(0xffff)) ? IPV6 : IPV4;
}

static __always_inline struct endpoint read_address(struct bpf_sock_addr *ctx, enum family family)
{
	struct endpoint e = { .port = bpf_ntohs(ctx->user_port) };

	if (family == IPV4) {
		words(&e)[2] = bpf_htonl(0xffff);
		words(&e)[3] = ctx->user_ip4;
	} else {
		words(&e)[0] = ctx->user_ip6[0];
		words(&e)[1] = ctx->user_ip6[1];
		words(&e)[2] = ctx->user_ip6[2];
		words(&e)[3] = ctx->user_ip6[3];
	}
	return e;
}

static __always_inline void write_address(struct bpf_sock_addr *ctx, enum family family,
					  struct endpoint *e)
{
	if (family == IPV4) {
		ctx->user_ip4 = words(e)[3];
	} else {
		ctx->user_ip6[0] = words(e)[0];
		ctx->user_ip6[1] = words(e)[1];
		ctx->user_ip6[2] = words(e)[2];
		ctx->user_ip6[3] = words(e)[3];
	}
	ctx->user_port = bpf_htons(e->port);
}

static __always_inline bool is_loopback(struct endpoint *e)
{
	if (family_of(e) == IPV4)
		return e->addr[12] == 127;
	return !(words(e)[0] | words(e)[1] | words(e)[2] | (words(e)[3] ^ bpf_htonl(1)));
}
