/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */

/* The maps. They are pinned and outlive every agent, so a change to a struct
 * that was released is a new layout version: see maps.Layout.
 */

#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define MAX_VIPS 16
#define MAX_BACKENDS 64 /* one bit each in a __u64 */

#define MILLISECOND 1000000ULL
#define SECOND (1000 * MILLISECOND)

/* IPv4 is held as ::ffff:a.b.c.d, which is also how an IPv6 socket dials it. */
struct endpoint {
	__u8 addr[16];
	__u16 port; /* host order, for whoever reads a dump */
	__u16 zero;
} __attribute__((aligned(4)));

enum vip_kind {
	VIP_SERVICE = 1,
	VIP_LOOPBACK = 2,
	VIP_EXTRA = 3,
};

/* The agent replaces the whole value under the lock, so no dial sees half a
 * set. Replacing a hash element would not do: the kernel reuses the old one
 * while programs still read it.
 */
struct vip {
	struct bpf_spin_lock lock;
	enum vip_kind kind;
	__u32 pool; /* VIPs of one pool number their slots alike */
	__u32 zero;
	__u64 node_slots; /* the backends for the node's own namespace */
	__u64 pod_slots;  /* and for every other one */
	__u64 ipv4_slots; /* those of either set that hold an IPv4 address */
	struct endpoint slots[MAX_BACKENDS];
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_VIPS);
	__type(key, struct endpoint);
	__type(value, struct vip);
} apivip_vips SEC(".maps");

/* What the agent knows of a VIP besides its backends. */
struct terms {
	bool works;	/* the address answered without us, through kube-proxy perhaps */
	bool needed;	/* kubelet dials it, and cannot start an agent unless that works */
	bool shadows;	/* it is steered although a program listens there */
	bool every_pod; /* and not plain ones alone */
	bool healthy;	/* all its backends pass their probes */
	bool daemons_only; /* kubelet and kube-proxy; others may want the address itself */
	bool adopted;	/* it is not from the config, though its kind says extra */
	__u8 zero;
	__u64 distant; /* the slots that serve only when all others have failed */
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_VIPS);
	__type(key, struct endpoint);
	__type(value, struct terms);
} apivip_terms SEC(".maps");

/* The agent renews its lease every second. Once that has run out, no agent is running. */
#define LEASE (10 * SECOND)

struct node {
	__u64 netns_cookie;
	__u64 pods_until; /* the end of the lease */
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct node);
} apivip_node SEC(".maps");

/* Until when each slot of a pool is passed over, having failed a dial. A pod may
 * have been stopped by a network policy, so pods' failures count for pods alone.
 */
struct marks {
	__u64 latest; /* spares most dials the walk over the slots */
	__u64 until[MAX_BACKENDS];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, MAX_VIPS);
	__type(key, __u32);
	__type(value, struct marks);
} apivip_marks SEC(".maps"), apivip_podmarks SEC(".maps");

struct round_robin_key {
	struct endpoint vip;
	__u32 tgid;
};

#define ALL_BUT MAX_BACKENDS

/* One process's round-robin state for one VIP. */
struct round_robin {
	__u64 failed_until;
	__u32 failed_slot; /* plus ALL_BUT, it is the only one that is not to be avoided */
	__u32 last_slot; /* guarded by the VIP's lock; MAX_BACKENDS at first */
};

/* Losing an entry costs its process one fresh start at home, so LRU is safe. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 8192);
	__type(key, struct round_robin_key);
	__type(value, struct round_robin);
} apivip_rotors SEC(".maps");

enum tag_state {
	TAG_BYPASS = 1, /* the agent's own socket, never translated */
	TAG_STEERED = 2,
	TAG_CONNECTING = 3,
	TAG_ESTABLISHED = 4,
};

/* What is known of a socket that came through a VIP. */
struct tag {
	__u64 quiet_until; /* no retransmission event before then */
	enum tag_state state;
	struct endpoint vip;
	struct endpoint backend;
	__u32 tgid;
	__u32 pool;
	__u32 slot;
	/* The two initial sequence numbers. With the byte counts of sock_diag
	 * they give the numbers that a reset must carry.
	 */
	__u32 send_base;
	__u32 receive_base;
	bool from_node;
	bool multipath;
	__u8 comm[16];
};

struct {
	__uint(type, BPF_MAP_TYPE_SK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct tag);
} apivip_tags SEC(".maps");

/* Each TCP connect adds to one of the first group, or to one of struct spared. */
struct socket_counters {
	__u64 steered;
	__u64 not_vip;
	__u64 bypassed;
	__u64 no_backend;
	__u64 out_of_scope;
	__u64 orphaned;
	__u64 no_memory;

	/* How steered connects ended. */
	__u64 established;
	__u64 refused;
	__u64 unanswered;
	__u64 abandoned;

	__u64 events_lost;
	__u64 spare[20];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct socket_counters);
} apivip_counts SEC(".maps");

/* Dials to a VIP that were left alone, as steering them would do harm. */
struct spared {
	__u64 own_netfilter;
	__u64 nested;
	__u64 steering_failed;
	__u64 listener;
	__u64 spare[12];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct spared);
} apivip_spared SEC(".maps");

/* Atomic, because a softirq can run one hook in the middle of another. */
#define count_in(map, counter)                                                 \
	do {                                                                   \
		__u32 key = 0;                                                 \
		typeof(map.value) c = bpf_map_lookup_elem(&map, &key);         \
		if (c)                                                         \
			__sync_fetch_and_add(&c->counter, 1);                  \
	} while (0)

#define count(outcome) count_in(apivip_counts, outcome)

enum event_kind {
	EVENT_REFUSED = 1,
	EVENT_RETRANSMITTED = 2,
};

struct event {
	enum event_kind kind;
	struct endpoint backend;
};

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 16);
	__type(value, struct event);
} apivip_events SEC(".maps");

static __always_inline struct node *this_node(void)
{
	__u32 key = 0;

	return bpf_map_lookup_elem(&apivip_node, &key);
}

static __always_inline struct terms terms_of(struct endpoint *vip)
{
	struct terms *terms = bpf_map_lookup_elem(&apivip_terms, vip);

	return terms ? *terms : (struct terms){};
}

/* With no agent, a dial passes through if and only if the address was last seen to work. */
static __always_inline bool is_orphaned(struct node *node, bool address_works, __u64 now)
{
	return address_works && now >= node->pods_until;
}

static __always_inline struct marks *marks_for(bool from_node, __u32 pool)
{
	return from_node ? bpf_map_lookup_elem(&apivip_marks, &pool) :
			   bpf_map_lookup_elem(&apivip_podmarks, &pool);
}
