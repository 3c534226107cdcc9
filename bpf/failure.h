/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */

/* After a backend fails a client: skip it, mark it for the others, and tell the agent. */

#pragma once

#include "maps.h"

#define MARK_LASTS (1 * SECOND)
/* Longer than the second that client-go waits before it tries again. */
#define SKIP_LASTS (3 * SECOND)
#define EVENT_SPACING (100 * MILLISECOND)

static __always_inline void tell_agent(enum event_kind kind, struct endpoint *backend)
{
	struct event event = { .kind = kind, .backend = *backend };

	if (bpf_ringbuf_output(&apivip_events, &event, sizeof(event), 0))
		count(EVENTS_LOST);
}

static __always_inline void tell_of_retransmission(struct endpoint *backend, __u64 *quiet_until)
{
	__u64 now = bpf_ktime_get_ns();

	if (now < *quiet_until)
		return;
	*quiet_until = now + EVENT_SPACING;
	tell_agent(EVENT_RETRANSMITTED, backend);
}

static __always_inline void skip_for(struct endpoint *vip, __u32 tgid, __u32 slot)
{
	struct round_robin_key key = { .vip = *vip, .tgid = tgid };
	struct round_robin *rr = bpf_map_lookup_elem(&apivip_rotors, &key);
	__u64 now = bpf_ktime_get_ns();

	if (!rr)
		return;
	/* If the agent has aimed the process at another slot, this slot is already avoided. */
	if (now < rr->failed_until && rr->failed_slot & ALL_BUT && rr->failed_slot != slot + ALL_BUT)
		return;
	rr->failed_slot = slot;
	rr->failed_until = now + SKIP_LASTS;
}

static __always_inline void set_mark(struct marks *marks, __u32 slot)
{
	__u64 until = bpf_ktime_get_ns() + MARK_LASTS;

	if (!marks)
		return;
	marks->until[slot % MAX_BACKENDS] = until;
	marks->latest = until;
}

static __always_inline void mark_for_pods(__u32 pool, __u32 slot)
{
	set_mark(marks_for(false, pool), slot);
}

static __always_inline void mark_for_all(__u32 pool, __u32 slot)
{
	set_mark(marks_for(true, pool), slot);
	mark_for_pods(pool, slot);
}
