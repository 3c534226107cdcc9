/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */

/* Quotas in the table of flows.
 *
 * A new flow needs a reservation, and there are as many as the table has places.
 * Rescued flows have a range of their own. Of the rest, each guest's link may use
 * only its own share, picked by a hash of its index (shuffle sharding). Two shares
 * overlap little, so even many full ones leave room in every other.
 *
 * Nothing is counted, and nobody gives a reservation back. A reservation names its flow,
 * and is free once that flow has left the table, whoever removed it. So no count can drift.
 */

#pragma once

#include "flows.h"

#define RESCUE_RESERVATIONS (MAX_FLOWS / 4)
#define GUEST_RESERVATIONS (MAX_FLOWS - RESCUE_RESERVATIONS)
#define LINK_QUOTA 1024

#define MAX_LOOKUPS 32
/* The first lookups leave an ended flow in place, because its last FIN may be retransmitted. */
#define SPARING_LOOKUPS 8
/* The longest that the agent would keep a flow that is not live. */
#define ABANDONED_AFTER (300 * SECOND)

struct reservation {
	struct bpf_spin_lock lock;
	__u32 issue; /* how often it has been taken */
	struct flow_key holder;
	__u32 opening; /* tells the holder from a later flow with its key */
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, MAX_FLOWS);
	__type(key, __u32);
	__type(value, struct reservation);
} apivip_tickets SEC(".maps");

/* Multiplicative hashing, twice, so that neighbours end up unrelated. */
static __always_inline __u32 scatter(__u64 n)
{
	const __u64 golden_ratio = 0x9e3779b97f4a7c15;

	n *= golden_ratio;
	return (n ^ n >> 32) * golden_ratio >> 32;
}

/* A SYN that is sent again tries the same reservations, and so finds its own. */
static __always_inline struct reservation *nth_reservation(struct flow_key *key, __u32 opening,
							   __u32 turn)
{
	__u32 pick = scatter((__u64)opening << 32 | (__u32)key->client.port << 16 | turn);
	__u32 index = scatter((__u64)key->link << 32 | pick % LINK_QUOTA) % GUEST_RESERVATIONS;

	if (key->rescued)
		index = GUEST_RESERVATIONS + pick % RESCUE_RESERVATIONS;
	return bpf_map_lookup_elem(&apivip_tickets, &index);
}

static __always_inline bool has_ended(struct flow *flow)
{
	if (!is_live(flow) && (__s64)(bpf_ktime_get_ns() - flow->seen) > (__s64)ABANDONED_AFTER)
		return true;
	if (flow->evicted) /* it still has to answer with a RST */
		return false;
	return flow->reset ||
	       (flow->client.finished && flow->client.acked == flow->server.next &&
		flow->server.finished && flow->server.acked == flow->client.next);
}

/* Returns a free reservation and the issue number at which it was seen free, or NULL. */
static __always_inline struct reservation *find_reservation(struct flow_key *key, __u32 opening,
							    __u32 *issue)
{
#pragma nounroll
	for (__u32 turn = 0; turn < MAX_LOOKUPS; turn++) {
		struct reservation *reservation = nth_reservation(key, opening, turn);
		struct flow *holder;

		if (!reservation)
			break;
		bpf_spin_lock(&reservation->lock);
		*issue = reservation->issue;
		bpf_spin_unlock(&reservation->lock);
		if (!*issue)
			return reservation;

		holder = bpf_map_lookup_elem(&apivip_flows, &reservation->holder);
		if (!holder || holder->opening != reservation->opening)
			return reservation;
		if (turn >= SPARING_LOOKUPS && has_ended(holder)) {
			struct flow_key ended = reservation->holder;

			/* Unless another CPU has put its own key there. */
			if (bpf_map_lookup_elem(&apivip_flows, &ended) != holder)
				continue;
			forget(&ended, holder);
			return reservation;
		}
	}
	return NULL;
}

/* Fails if another CPU has taken it since. */
static __always_inline bool reserve(struct reservation *reservation, __u32 issue,
				    struct flow_key *key, __u32 opening)
{
	bool still_free;

	bpf_spin_lock(&reservation->lock);
	still_free = reservation->issue == issue;
	if (still_free) {
		reservation->issue++;
		reservation->holder = *key;
		reservation->opening = opening;
	}
	bpf_spin_unlock(&reservation->lock);
	return still_free;
}

enum admission { ADMITTED, CLASHED, OVER_QUOTA, TABLE_FULL };

static __always_inline enum admission admit(struct flow_key *key, struct flow *flow)
{
	struct reservation *reservation;
	struct flow_key reply;
	__u32 issue = 0;

	reservation = find_reservation(key, flow->opening, &issue);
	if (!reservation)
		return OVER_QUOTA;
	reply = *key;
	reply.server = flow->backend;
	if (!vacate(reply, flow->opening))
		return CLASHED;
	if (bpf_map_update_elem(&apivip_flows, key, flow, BPF_ANY))
		return TABLE_FULL;
	/* This comes last, because anyone may take a reservation whose flow is not in the table. */
	if (!reserve(reservation, issue, key, flow->opening)) {
		bpf_map_delete_elem(&apivip_flows, key);
		return CLASHED;
	}
	if (bpf_map_update_elem(&apivip_replies, &reply, &key->server, BPF_ANY)) {
		bpf_map_delete_elem(&apivip_flows, key);
		return TABLE_FULL;
	}
	return ADMITTED;
}
