/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */

/* The maps that the programs share. They are pinned and outlive every agent, so a
 * released map never changes. To change one, rename it and raise maps.Layout.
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
	__u16 port; /* in host order, so that a dump of the map is readable */
	__u16 zero;
} __attribute__((aligned(4)));

enum vip_kind {
	VIP_SERVICE = 1,
	VIP_LOOPBACK = 2,
	VIP_EXTRA = 3,
	VIP_ADOPTED = 4,
};

/* What decides whether a dial to a VIP is steered: see passthrough.h. No flag depends
 * on another, so programs read them without the lock.
 */
struct vip_flags {
	bool works;	   /* the address answered without apivip, perhaps through kube-proxy */
	bool needed;	   /* kubelet dials it, and cannot start an agent unless that works */
	bool shadows;	   /* steer it even if a program listens at the address */
	bool every_pod;	   /* steer every pod, and not only the plain ones */
	bool healthy;	   /* all its backends pass their probes */
	bool daemons_only; /* steer only the programs in apivip_daemons */
	__u8 zero[6];
};

/* The agent replaces the whole value under the lock, so no dial sees half of a set of
 * backends. Replacing the hash element would not be safe, because the kernel reuses
 * the old element while programs still read it.
 */
struct vip {
	struct bpf_spin_lock lock;
	enum vip_kind kind;
	__u32 pool; /* all VIPs of one pool give a backend the same slot */
	struct vip_flags flags;
	__u64 node_slots;    /* the backends for the node's own network namespace */
	__u64 pod_slots;     /* the backends for every other namespace */
	__u64 ipv4_slots;    /* the slots that hold an IPv4 address */
	__u64 distant_slots; /* the backends that serve only when all others have failed */
	struct endpoint slots[MAX_BACKENDS];
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_VIPS);
	__type(key, struct endpoint);
	__type(value, struct vip);
} apivip_vips_v2 SEC(".maps");

/* The agent renews its lease every second. Once the lease expires, no agent is running. */
#define LEASE_LASTS (10 * SECOND)

struct lease {
	__u64 node_netns; /* the cookie of the agent's network namespace, which is the node's */
	__u64 expires;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct lease);
} apivip_lease SEC(".maps");

/* Until when each slot of a pool is avoided, because a dial to it failed. A network
 * policy may have stopped a pod's dial, so a pod's failure counts only for pods.
 */
struct marks {
	__u64 latest; /* the latest of these times, so that most dials need not read the rest */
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
	__u32 failed_slot; /* the slot to avoid; if ALL_BUT is added, avoid every other slot */
	__u32 last_slot; /* guarded by the VIP's lock; MAX_BACKENDS at first */
};

/* A process whose entry is lost starts again at its home backend, so LRU is safe. */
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

/* What the connect hook did with a dial. The numbers are stored in apivip_index. */
enum outcome {
	STEERED,
	NOT_VIP,
	BYPASSED,
	NO_BACKEND,
	OUT_OF_SCOPE,
	ORPHANED,
	NO_MEMORY,
	OWN_NETFILTER,
	NESTED,
	STEERING_FAILED,
	LISTENER,
	DONE_BEFORE, /* another copy of the hook has dealt with it */
};

/* The counters that follow those of the outcomes. The first four count how steered dials ended. */
enum counter {
	ESTABLISHED = 16,
	REFUSED,
	UNANSWERED,
	ABANDONED,
	EVENTS_LOST,
};

/* The key is an outcome or a counter. */
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 32);
	__type(key, __u32);
	__type(value, __u64);
} apivip_counters SEC(".maps");

/* The addition is atomic, because a softirq can run one hook in the middle of another. */
static __always_inline void count(__u32 key)
{
	__u64 *counter = bpf_map_lookup_elem(&apivip_counters, &key);

	if (counter)
		__sync_fetch_and_add(counter, 1);
}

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

static __always_inline struct lease *agent_lease(void)
{
	__u32 key = 0;

	return bpf_map_lookup_elem(&apivip_lease, &key);
}

/* With no agent, a dial passes through if and only if the address was last seen to work.
 * This holds for sockets and guests alike.
 */
static __always_inline bool is_orphaned(struct vip *vip, struct lease *lease, __u64 now)
{
	return vip->flags.works && now >= lease->expires;
}

static __always_inline struct marks *marks_for(bool from_node, __u32 pool)
{
	return from_node ? bpf_map_lookup_elem(&apivip_marks, &pool) :
			   bpf_map_lookup_elem(&apivip_podmarks, &pool);
}
