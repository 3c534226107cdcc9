/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */

/* Letting dials pass through, for as long as that works.
 *
 * There are two reasons to try: nobody keeps the list of backends, or a pod's
 * steered dials fail. But nothing may serve the address, so a passage is on trial:
 *
 *   UNTRIED --a dial passes--> WAITING --it connects--> PROVEN
 *      ^                          |                        |
 *      +-- a pause, doubled <-----+--- none connects ------+
 *
 * Only a PROVEN one takes several dials at once. It goes by successes, as a dial
 * that finds no route fails with no hook being called.
 */

#pragma once

#include "endpoint.h"

#define ANSWER_WITHIN (400 * MILLISECOND)
#define SHORTEST_PAUSE (10 * SECOND)
#define LONGEST_PAUSE (600 * SECOND)

/* A pod is blocked after this many failures in a row, on backends that are well. */
#define FAILURES_FOR_BLOCKED 2
#define BLOCKED_LASTS (3600 * SECOND)

enum passage_reason { POD_BLOCKED, LIST_UNKEPT };

/* Each network namespace tries for itself, or a pod that may dial nothing would close
 * the passage for all.
 */
struct passage_key {
	struct endpoint vip;
	enum passage_reason reason;
	__u64 netns;
};

struct passage {
	__u64 waiting_since; /* zero if a dial has connected since the last one passed */
	__u64 closed_until;
	__u64 pause;
	/* With POD_BLOCKED: its failures, and the last of them. */
	__u64 blocked_until;
	__u64 failed_at;
	__u32 failures;
	__u32 tgid;
	__u8 comm[16];
	__u8 slot;
	bool proven;
	__u8 zero[6];
};

/* Losing a passage costs its pod two failed dials, so LRU is safe. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 2048);
	__type(key, struct passage_key);
	__type(value, struct passage);
} apivip_passages SEC(".maps");

/* The passage that a socket took. */
struct {
	__uint(type, BPF_MAP_TYPE_SK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct passage_key);
} apivip_passed SEC(".maps");

static __always_inline struct passage *passage_at(struct passage_key *key)
{
	struct passage untried = {};

	bpf_map_update_elem(&apivip_passages, key, &untried, BPF_NOEXIST);
	return bpf_map_lookup_elem(&apivip_passages, key);
}

static __always_inline bool take(struct passage *passage, struct bpf_sock *sk,
				 struct passage_key *key, __u64 now)
{
	__u64 since = passage->waiting_since;

	if (now < passage->closed_until)
		return false;
	if (since && now > since + ANSWER_WITHIN) {
		__u64 pause = 2 * passage->pause ?: SHORTEST_PAUSE;

		passage->pause = pause < LONGEST_PAUSE ? pause : LONGEST_PAUSE;
		passage->closed_until = now + passage->pause;
		passage->waiting_since = 0;
		passage->proven = false;
		return false;
	}
	if (since && !passage->proven)
		return false;
	if (!since)
		passage->waiting_since = now;
	bpf_sk_storage_get(&apivip_passed, sk, key, BPF_SK_STORAGE_GET_F_CREATE);
	return true;
}

/* These two return whether the dial is to pass through. With nothing to lose, it does
 * not wait for a pause to end.
 */
static __always_inline bool pass_unkept(struct bpf_sock *sk, struct passage_key *key, __u64 now,
					bool nothing_to_lose)
{
	struct passage *passage;

	key->reason = LIST_UNKEPT;
	passage = bpf_map_lookup_elem(&apivip_passages, key) ?: passage_at(key);
	if (passage && nothing_to_lose)
		passage->waiting_since = passage->closed_until = 0;
	return passage && take(passage, sk, key, now);
}

static __always_inline bool pass_blocked_pod(struct bpf_sock *sk, struct passage_key *key, __u64 now,
					     bool address_works)
{
	struct passage *passage = bpf_map_lookup_elem(&apivip_passages, key);

	return passage && now < passage->blocked_until && (address_works || passage->proven) &&
	       take(passage, sk, key, now);
}

static __always_inline bool was_passed(struct bpf_sock *sk, struct endpoint *vip)
{
	struct passage_key *key = bpf_sk_storage_get(&apivip_passed, sk, NULL, 0);

	return key && same_endpoint(&key->vip, vip);
}

static __always_inline void passing_worked(struct bpf_sock *sk)
{
	struct passage_key *key = bpf_sk_storage_get(&apivip_passed, sk, NULL, 0);
	struct passage *passage = key ? bpf_map_lookup_elem(&apivip_passages, key) : NULL;

	if (!passage)
		return;
	passage->waiting_since = passage->closed_until = passage->pause = 0;
	passage->proven = true;
}

static __always_inline void steering_worked(struct endpoint *vip, __u64 pod)
{
	struct passage_key key = { .vip = *vip, .netns = pod };

	if (bpf_map_lookup_elem(&apivip_passages, &key)) /* which takes no lock */
		bpf_map_delete_elem(&apivip_passages, &key);
}

/* Notes a pod's failed dial, and returns whether the pod was known to be blocked. It
 * counts only if the agent holds that very backend to be well.
 */
static __always_inline bool steering_failed(struct tag *tag, __u64 pod)
{
	struct passage_key key = { .vip = tag->vip, .netns = pod };
	struct vip *vip = bpf_map_lookup_elem(&apivip_vips, &key.vip);
	__u64 now = bpf_ktime_get_ns(), bit = 1ULL << (tag->slot % MAX_BACKENDS);
	struct passage *passage;

	if (!vip || !(vip->pod_slots & bit) || !terms_of(&key.vip).healthy ||
	    !(passage = passage_at(&key)))
		return false;
	/* Dials that one backend fails together say no more than one does. */
	if (vip->pod_slots != bit && passage->failures && passage->slot == tag->slot &&
	    now < passage->failed_at + ANSWER_WITHIN)
		return false;
	passage->failed_at = now;
	passage->slot = tag->slot;
	passage->tgid = tag->tgid;
	__builtin_memcpy(passage->comm, tag->comm, sizeof(passage->comm));
	if (++passage->failures >= FAILURES_FOR_BLOCKED)
		passage->blocked_until = now + BLOCKED_LASTS;
	return passage->failures > FAILURES_FOR_BLOCKED;
}
