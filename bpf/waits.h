/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */

/* Lists the steered sockets that are waiting for their backend.
 *
 * Only outgoing packets are seen. That is enough, because a socket acknowledges whatever it receives.
 */

#pragma once

#include "header.h"

/* HTTP/2 expects no answer to its control frames. One of them is never longer than the first of
 * these, with TLS. A few of them together are told from a request by following what was received.
 */
#define CONTROL_FRAME 35
#define CONTROL_FRAMES 64
#define REFLEX (20 * MILLISECOND)

struct heard {
	__u64 at;
	__u32 next;	/* the sequence number that the socket expected then */
	__u32 segments; /* how many it has received, in any order */
	bool waits;
};

struct {
	__uint(type, BPF_MAP_TYPE_SK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct heard);
} apivip_heard SEC(".maps");

struct wait {
	__u64 since;
	__u64 lost; /* when one of its packets was last seen to be lost, or zero */
	struct endpoint backend;
	bool asked; /* otherwise only a loss has made this entry */
};

/* By socket cookie. A sample is enough, so the oldest entries give way. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1024);
	__type(key, __u64);
	__type(value, struct wait);
} apivip_waits SEC(".maps");

static __always_inline void remove_wait(__u64 cookie)
{
	bpf_map_delete_elem(&apivip_waits, &cookie);
}

/* Takes a segment that a socket sends, with the length of its payload. */
static __always_inline void follow_wait(struct bpf_sock *sk, struct bpf_tcp_sock *numbers, __u64 cookie,
					struct tag *tag, __u32 length, bool resent)
{
	struct heard *heard = bpf_sk_storage_get(&apivip_heard, sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);
	__u64 now = bpf_ktime_get_ns();
	struct wait *wait, begun;
	bool lost = resent, asks;

	if (!heard)
		return;
	if (numbers->rcv_nxt != heard->next) {
		if (heard->waits)
			remove_wait(cookie);
		heard->at = now;
		heard->next = numbers->rcv_nxt;
		heard->waits = false;
	} else if (numbers->data_segs_in != heard->segments) {
		lost = true; /* something came out of order */
	}
	heard->segments = numbers->data_segs_in;

	asks = !resent && length > (now - heard->at < REFLEX ? CONTROL_FRAMES : CONTROL_FRAME);
	if (!asks && !lost)
		return;
	if (!heard->waits) {
		__builtin_memset(&begun, 0, sizeof(begun));
		begun.since = now;
		begun.lost = lost ? now : 0;
		begun.backend = tag->backend;
		begun.asked = asks;
		heard->waits = !bpf_map_update_elem(&apivip_waits, &cookie, &begun, BPF_ANY);
	} else if ((wait = bpf_map_lookup_elem(&apivip_waits, &cookie))) {
		if (asks && !wait->asked)
			wait->since = now;
		if (lost)
			wait->lost = now;
		wait->asked |= asks;
	}
}
