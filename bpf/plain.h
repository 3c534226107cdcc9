/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */

/* Which pods are plain.
 *
 * A rewrite in connect() happens before anything in the pod's own network namespace
 * sees the address. A mesh, a firewall or a cluster inside the pod would never see
 * the VIP, so such a pod is not steered. Every other pod is plain.
 */

#pragma once

#include "endpoint.h"
#include "kernel.h"

/* What a pod is compared with. The loader fills it in. */
struct baseline {
	__u64 root_cgroup;
	/* The netfilter hooks in a new network namespace. SELinux, for example, adds some. */
	__u32 ipv4_hooks, ipv6_hooks;
	__u32 pid_level; /* of the node's own PID namespace */
	__u32 seed;	 /* makes processes with the same ID on different nodes choose differently */
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct baseline);
} apivip_baseline SEC(".maps");

static __always_inline struct baseline *this_baseline(void)
{
	__u32 key = 0;

	return bpf_map_lookup_elem(&apivip_baseline, &key);
}

/* Returns the socket's namespace. It may not be the caller's, because a mesh's proxy
 * makes sockets in its pods' namespaces.
 */
static __always_inline struct net *network_of(struct bpf_sock *sk)
{
	struct sock *sock = (struct sock *)bpf_skc_to_tcp_sock(sk);

	return sock ? sock->__sk_common.skc_net.net : NULL;
}

/* In BPF, a read through a null kernel pointer gives zero. */
#define hooks_in(table)                                                        \
	(table[0]->num_hook_entries + table[1]->num_hook_entries +             \
	 table[2]->num_hook_entries + table[3]->num_hook_entries +             \
	 table[4]->num_hook_entries)

static __always_inline __u32 netfilter_hooks(struct net *net, enum family family)
{
	if (!net || !bpf_core_field_exists(net->nf))
		return 0;
	if (family == IPV4) {
		__u32 hooks = hooks_in(net->nf.hooks_ipv4);

		barrier_var(hooks); /* or both branches would share their loads, at a varying offset */
		return hooks;
	}
	return hooks_in(net->nf.hooks_ipv6);
}

static __always_inline bool has_own_netfilter(struct net *net, enum family family)
{
	struct baseline *baseline = this_baseline();

	return baseline && netfilter_hooks(net, family) >
				   (family == IPV4 ? baseline->ipv4_hooks : baseline->ipv6_hooks);
}

/* The container of the process that made a socket. */
struct container {
	__s32 depth; /* how many PID namespaces it is below the node's; 1 in an ordinary pod */
	__u32 netns; /* the inode of the network namespace of the container's first process */
};

static __always_inline struct container current_container(void)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct baseline *baseline = this_baseline();
	struct container container = {};

	if (baseline) {
		container.depth = task->thread_pid->level - baseline->pid_level;
		container.netns = task->nsproxy->pid_ns_for_children->child_reaper->nsproxy->net_ns->ns.inum;
	}
	return container;
}

/* Whether a socket belongs to a container within a pod, or is in a network namespace that
 * its container has made. Either kind sends its packets through the pod's own namespace.
 */
static __always_inline bool is_nested(struct net *net, struct container *container)
{
	if (container->depth < 1)
		return false;
	return container->depth > 1 || !net || container->netns != net->ns.inum;
}

/* Returns why a pod's socket must be left alone, or STEERED if the pod is plain. The connect
 * hook asks this for a dial, and sequence.c for a socket that is already connected.
 */
static __always_inline enum outcome pod_objection(struct net *net, enum family family,
						  struct container *container)
{
	if (has_own_netfilter(net, family))
		return OWN_NETFILTER;
	return is_nested(net, container) ? NESTED : STEERED;
}

/* This is attached to nothing. The loader runs it once, from a new network namespace. */
SEC("socket")
int apivip_measure(struct __sk_buff *skb)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct baseline *baseline = this_baseline();

	if (baseline) {
		baseline->ipv4_hooks = netfilter_hooks(task->nsproxy->net_ns, IPV4);
		baseline->ipv6_hooks = netfilter_hooks(task->nsproxy->net_ns, IPV6);
		baseline->pid_level = task->thread_pid->level;
		if (!baseline->seed)
			baseline->seed = bpf_get_prandom_u32();
	}
	return 0;
}
