/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */

/* etcd failover: the apiserver's dials to its own etcd member go to another member.
 *
 * This is apart from the VIPs, because it applies to one process and does nothing with no
 * agent. Nothing that reads the VIPs, such as `restore` or a guest's dial, can pick it up.
 */

#pragma once

#include "passthrough.h"

#define APISERVER "kube-apiserver"
#define CLOCK_TICK (10 * MILLISECOND) /* the unit of times in /proc */

struct etcd_route {
	struct bpf_spin_lock lock;
	struct endpoint endpoint; /* what the apiserver dials */
	struct endpoint peer;	  /* the member that was chosen last */
	bool usable;		  /* steer to the peer if nothing listens at the endpoint */
	bool away;		  /* and even if something does */
	__u8 zero[2];
	__u64 started; /* when the apiserver's process did, in clock ticks since boot */

	/* No program reads these. They tell the next agent what this one knew. */
	__u64 cluster_id, member_id, peer_id, sum_of_ids;
	__s64 since;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct etcd_route);
} apivip_etcd SEC(".maps");

/* A PID would not do, because the agent may see another one than the kernel, and it can be reused. */
static __always_inline bool is_apiserver(__u64 started)
{
	struct task_struct *task = bpf_get_current_task_btf();
	char comm[16], difference = 0;

	if (task->group_leader->start_boottime / CLOCK_TICK != started)
		return false;
	bpf_get_current_comm(comm, sizeof(comm));
#pragma unroll
	for (int i = 0; i < sizeof(APISERVER); i++)
		difference |= comm[i] ^ APISERVER[i];
	return !difference;
}

/* The first redial after the member has stopped must succeed, or gRPC waits for a second.
 * So the test for a listener is made here, and not by the agent.
 */
static __always_inline void fail_over_etcd(struct bpf_sock_addr *ctx, enum family family,
					   struct endpoint *dialled)
{
	__u32 key = 0;
	struct etcd_route *route = bpf_map_lookup_elem(&apivip_etcd, &key);
	struct lease *lease = agent_lease();
	struct endpoint endpoint, peer;
	__u64 started;
	bool usable, away;

	if (!route || !lease || route->endpoint.port != dialled->port)
		return;
	bpf_spin_lock(&route->lock);
	endpoint = route->endpoint;
	peer = route->peer;
	started = route->started;
	usable = route->usable;
	away = route->away;
	bpf_spin_unlock(&route->lock);

	if (!usable || !same_endpoint(&endpoint, dialled) || bpf_ktime_get_ns() >= lease->expires)
		return;
	if (is_apiserver(started) && (away || !has_listener(ctx, dialled)))
		write_address(ctx, family, &peer);
}
