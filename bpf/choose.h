/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */

/* Choosing a backend. A set of backends is a __u64 with one bit per slot. */

#pragma once

#include "endpoint.h"

#define NO_SLOT MAX_BACKENDS
#define MARK_OUTLASTS_AGENT (60 * SECOND)

static __always_inline __u64 slot_bit(__u32 slot)
{
	return 1ULL << (slot % MAX_BACKENDS);
}

static __always_inline __u32 size_of(__u64 set)
{
	return __builtin_popcountll(set);
}

/* The member of a set that has n members below it, by bisection. */
static __always_inline __u32 nth_slot(__u64 set, __u32 n)
{
	__u32 slot = 0;

#pragma unroll
	for (__u32 width = MAX_BACKENDS / 2; width; width /= 2) {
		__u32 below = size_of((set >> slot) & ((1ULL << width) - 1));

		if (n >= below) {
			n -= below;
			slot += width;
		}
	}
	return slot;
}

/* Leaves out the suspects, unless that would leave no backend. */
static __always_inline __u64 avoiding(__u64 set, __u64 suspects)
{
	return set & ~suspects ?: set;
}

/* A process's home among a set, by rendezvous hashing: each slot draws a score
 * that depends on the process alone, and the highest wins. So when the set
 * changes, only those processes move that must. All scores are drawn together,
 * a bit at a time.
 */
#define SCORE_BITS 16

static __always_inline __u32 home_among(__u64 set, __u64 process)
{
#pragma unroll
	for (int bit = 0; bit < SCORE_BITS; bit++) {
		__u64 draw = process += 0x9e3779b97f4a7c15; /* SplitMix64 */
		__u64 none;

		draw = (draw ^ draw >> 30) * 0xbf58476d1ce4e5b9;
		draw = (draw ^ draw >> 27) * 0x94d049bb133111eb;
		draw = (draw ^ draw >> 31) & set;

		/* This has no branch, so that the verifier has only one path to walk. */
		none = -draw;
		barrier_var(none);
		none = (none | draw) >> 63;
		barrier_var(none);
		set = draw | (set & (none - 1));
	}
	return nth_slot(set, 0);
}

/* A mark covers the time until the agent has probed the backend. So a mark ages only
 * while the agent renews its lease. With no agent, it expires a minute late.
 */
static __always_inline __u64 marked_slots(bool from_node, __u32 pool, __u64 now)
{
	struct marks *marks = marks_for(from_node, pool);
	struct lease *lease = agent_lease();
	__u64 marked = 0;
	__s64 unseen;

	if (!marks || !lease)
		return 0;
	unseen = now + LEASE_LASTS - lease->expires;
	if (unseen > 0)
		now -= unseen < MARK_OUTLASTS_AGENT ? unseen : MARK_OUTLASTS_AGENT;
	if (!marks->latest || (__s64)(marks->latest - now) <= 0)
		return 0;

	for (__u32 slot = 0; slot < MAX_BACKENDS; slot++) {
		/* The sign bit and not a comparison: with a branch per slot the
		 * verifier would walk 2^64 paths.
		 */
		__u64 until = marks->until[slot];
		__u64 left = (now - until) & -until; /* zero is no mark, also just after boot */

		barrier_var(left);
		marked |= (left >> 63) << slot;
	}
	return marked;
}

static __always_inline struct round_robin *round_robin_of(struct round_robin_key *key)
{
	struct round_robin *rr = bpf_map_lookup_elem(&apivip_rotors, key);
	struct round_robin fresh = { .last_slot = NO_SLOT };

	if (rr)
		return rr;
	bpf_map_update_elem(&apivip_rotors, key, &fresh, BPF_NOEXIST);
	return bpf_map_lookup_elem(&apivip_rotors, key);
}

static __always_inline __u64 failed_slots(struct round_robin *rr, __u64 now)
{
	__u32 slot = rr->failed_slot;

	if (now >= rr->failed_until)
		return 0;
	return slot & ALL_BUT ? ~slot_bit(slot) : slot_bit(slot);
}

/* Which of a VIP's backends may be chosen. */
struct backend_filter {
	bool from_node;
	enum family family; /* a socket can change it, and a packet cannot */
	__u64 tried;
	bool prefer_near; /* avoid the VIP's distant slots */
	__u64 process; /* start at this process's home, or at random if it is zero */
};

static __always_inline __u64 candidates(struct vip *vip, struct backend_filter filter)
{
	__u64 set = (filter.from_node ? vip->node_slots : vip->pod_slots) & ~filter.tried;

	if (filter.family == EITHER)
		return set;
	return set & (filter.family == IPV4 ? vip->ipv4_slots : ~vip->ipv4_slots);
}

/* Half of all processes go round backwards. Otherwise the clients of a server
 * that fails would all redial to the same one. maps/rotation.go does the same.
 */
static __always_inline __u32 turn_after(__u64 set, __u32 last_slot, __u64 process)
{
	if (size_of(process) & 1)
		return size_of(set & (slot_bit(last_slot) - 1)) + size_of(set) - 1;
	return size_of(set & (2 * slot_bit(last_slot) - 1));
}

/* Picks the next of the VIP's backends, round robin. Returns the slot and
 * fills in the backend, or returns NO_SLOT.
 */
static __always_inline __u32 choose(struct vip *vip, struct backend_filter filter,
				    struct round_robin *rr, __u64 now, struct endpoint *backend)
{
	__u64 marked = marked_slots(filter.from_node, vip->pool, now);
	__u64 failed = failed_slots(rr, now);
	__u32 turn = bpf_get_prandom_u32();
	__u32 slot = NO_SLOT;
	__u64 set;

	bpf_spin_lock(&vip->lock);
	set = candidates(vip, filter);
	if (set) {
		/* A process whose last backend was removed starts at home again, or
		 * all would land on the next one. If it is only suspected the
		 * order is kept, so that N dials still try N backends.
		 */
		bool resume = rr->last_slot != NO_SLOT && set & slot_bit(rr->last_slot);

		set = avoiding(avoiding(set, marked), failed);
		if (filter.prefer_near)
			set = avoiding(set, vip->distant_slots);
		if (resume)
			turn = turn_after(set, rr->last_slot, filter.process);
		if (resume || !filter.process)
			slot = nth_slot(set, turn % size_of(set));
		else
			slot = home_among(set, filter.process) % MAX_BACKENDS;
		rr->last_slot = slot;
		*backend = vip->slots[slot];
	}
	bpf_spin_unlock(&vip->lock);

	return slot;
}
