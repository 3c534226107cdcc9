/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */

/* The flows that are translated packet by packet. As in maps.h, a change to
 * any struct here needs a new map name and a new layout version.
 *
 * No live flow is ever pushed out of the table. The programs note how a flow ends,
 * and the agent collects it. A SYN for the same endpoints takes its place, and so
 * does one that is short of room: see quota.h.
 */

#pragma once

#include "parse.h"

#define MAX_FLOWS 65536

struct flow_key {
	struct endpoint client;
	struct endpoint server;
	__u32 link; /* the interface that faces the client; zero for a flow rescued as it leaves the node */
	bool rescued;
	__u8 zero[3];
};

/* What one end of a flow has sent. */
struct side {
	__u64 spoke; /* when it last sent data */
	__u32 next;
	__u32 acked;
	bool finished;
};

/* The two directions run on different CPUs, so no two flags share a byte. */
struct flow {
	__u64 seen;
	__u64 quiet_until; /* no retransmission event before then; once evicted, no RST to a guest */
	struct endpoint backend;
	__u32 slot;
	__u32 opening; /* the number of the client's SYN */
	struct side client, server;
	bool answered;
	bool reset;
	bool evicted;  /* set by the agent */
	bool offloads; /* the last segment that XDP saw seemed to have no checksum yet */
	/* How the guest's SYN was framed, for the agent to reach an idle guest. */
	__u8 macs[2 * ETH_ALEN];
	__u8 vlans[MAX_VLAN_TAGS + 1][VLAN_TAG_SIZE];
};

/* The key's server is the address that the client dialled. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_FLOWS);
	__type(key, struct flow_key);
	__type(value, struct flow);
} apivip_flows SEC(".maps");

/* Maps a key whose server is the real backend to the address that the client dialled. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_FLOWS);
	__type(key, struct flow_key);
	__type(value, struct endpoint);
} apivip_replies SEC(".maps");

/* Scratch space in which a new flow is built, as the stack has no room for it. */
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct flow);
} apivip_draft SEC(".maps");

struct packet_counters {
	/* Each SYN from a guest to a VIP adds to one of these, until it is answered. */
	__u64 steered;
	__u64 no_backend;
	__u64 orphaned;
	__u64 table_full;
	__u64 over_quota;
	__u64 clashed;

	__u64 rescued;
	__u64 refusals_hidden;
	__u64 rescues_lost; /* the table had no place for the flow */

	__u64 by_xdp; /* segments */
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct packet_counters);
} apivip_packets SEC(".maps");

#define count_packet(counter)                                                   \
	do {                                                                    \
		__u32 key = 0;                                                  \
		struct packet_counters *c = bpf_map_lookup_elem(&apivip_packets, &key); \
		if (c)                                                          \
			__sync_fetch_and_add(&c->counter, 1);                   \
	} while (0)

static __always_inline bool after(__u32 a, __u32 b)
{
	return (__s32)(a - b) > 0;
}

static __always_inline bool is_live(struct flow *flow)
{
	return flow->answered && !flow->reset && !flow->evicted &&
	       !(flow->client.finished && flow->server.finished);
}

/* Given the key of a reply, returns its flow and changes the key to that flow's key. */
static __always_inline struct flow *flow_of_reply(struct flow_key *key)
{
	struct endpoint *dialled = bpf_map_lookup_elem(&apivip_replies, key);
	struct endpoint backend = key->server;
	struct flow *flow;

	if (!dialled)
		return NULL;
	key->server = *dialled;
	flow = bpf_map_lookup_elem(&apivip_flows, key);
	return flow && same_endpoint(&flow->backend, &backend) ? flow : NULL;
}

/* These two functions fill in the key from a packet, and return its flow if it has one. */
static __always_inline struct flow *flow_from_client(struct packet *p, struct flow_key *key)
{
	key->client = p->from;
	key->server = p->to;
	return bpf_map_lookup_elem(&apivip_flows, key);
}

static __always_inline struct flow *flow_to_client(struct packet *p, struct flow_key *key)
{
	key->client = p->to;
	key->server = p->from;
	return flow_of_reply(key);
}

static __always_inline void forget(struct flow_key *key, struct flow *flow)
{
	struct flow_key reply = *key;

	reply.server = flow->backend;
	bpf_map_delete_elem(&apivip_replies, &reply);
	bpf_map_delete_elem(&apivip_flows, key);
}

/* A client does not know where its flows really lead, and may use the same port
 * to the same backend again. This removes the older flow to make room for the
 * SYN with the given number, unless that flow is still live.
 */
static __always_inline bool vacate(struct flow_key reply, __u32 opening)
{
	struct flow *flow = flow_of_reply(&reply);

	if (!flow || flow->opening == opening)
		return true;
	if (is_live(flow))
		return false;
	forget(&reply, flow);
	return true;
}

static __always_inline struct flow *new_flow(__u32 opening)
{
	__u32 key = 0;
	struct flow *flow = bpf_map_lookup_elem(&apivip_draft, &key);

	if (!flow)
		return NULL;
	__builtin_memset(flow, 0, sizeof(*flow));
	flow->seen = flow->client.spoke = flow->server.spoke = bpf_ktime_get_ns();
	flow->opening = flow->server.acked = opening;
	flow->client.next = opening + 1;
	return flow;
}

static __always_inline void note_answer(struct flow *flow, struct packet *p)
{
	flow->server.next = p->seq + 1;
	flow->client.acked = p->seq;
	flow->answered = true;
}

static __always_inline void follow(struct flow *flow, struct side *sender, struct side *receiver,
				   struct packet *p)
{
	__u32 next = p->seq + p->payload + !!(p->flags & (SYN | FIN));

	if (is_error(p))
		return;
	flow->seen = bpf_ktime_get_ns();
	if (p->flags & RST) {
		/* A RST that the receiver would ignore does not end the flow. */
		if (!after(receiver->acked, p->seq) && !after(p->seq, sender->next))
			flow->reset = true;
		return;
	}
	if (p->payload)
		sender->spoke = flow->seen;
	if (after(next, sender->next))
		sender->next = next;
	if (p->flags & ACK && after(p->ack, sender->acked))
		sender->acked = p->ack;
	if (p->flags & FIN)
		sender->finished = true;
}
