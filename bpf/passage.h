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

#define ALL_PODS 0 /* which is no namespace's cookie */

struct passage_key {
	struct endpoint vip;
	__u32 zero;
	__u64 netns;
};

struct passage {
	__u64 waiting_since; /* zero if a dial has connected since the last one passed */
	__u64 closed_until;
	__u64 pause;
	/* For one pod: its failures, and the process that had the last. */
	__u64 blocked_until;
	__u32 failures;
	__u32 tgid;
	__u8 comm[16];
	bool proven;
	__u8 zero[7];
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

/* These two return whether the dial is to pass through. */
static __always_inline bool pass(struct bpf_sock *sk, struct passage_key *key, __u64 now)
{
	struct passage *passage = bpf_map_lookup_elem(&apivip_passages, key) ?: passage_at(key);

	return passage && take(passage, sk, key, now);
}

static __always_inline bool pass_blocked_pod(struct bpf_sock *sk, struct passage_key *key, __u64 now)
{
	struct passage *passage = bpf_map_lookup_elem(&apivip_passages, key);

	return passage && now < passage->blocked_until && take(passage, sk, key, now);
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

static __always_inline void steering_failed(struct tag *tag, __u64 pod)
{
	struct passage_key key = { .vip = tag->vip, .netns = pod };
	struct passage *passage;

	if (!terms_of(&key.vip).healthy || !(passage = passage_at(&key)))
		return;
	passage->tgid = tag->tgid;
	__builtin_memcpy(passage->comm, tag->comm, sizeof(passage->comm));
	if (++passage->failures >= FAILURES_FOR_BLOCKED)
		passage->blocked_until = bpf_ktime_get_ns() + BLOCKED_LASTS;
}
