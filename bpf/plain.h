/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */

/* Which pods are plain.
 *
 * A rewrite in connect() comes before all that a pod's own network namespace
 * would do with the address. A mesh, a firewall or a cluster in the pod would
 * never see it, so such a pod is not steered.
 */

#pragma once

#include "endpoint.h"
#include "kernel.h"

/* What a pod is compared with. The loader fills it in. */
struct baseline {
	__u64 root_cgroup;
	/* Those of a new network namespace: SELinux, for one, puts some in each. */
	__u32 ipv4_hooks, ipv6_hooks;
	__u32 pid_level; /* of the node's own PID namespace */
	__u32 seed;	 /* sets its processes apart from those with the same IDs on other nodes */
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

/* The socket's and not the caller's: a mesh's proxy makes sockets in its pods' namespaces. */
static __always_inline struct net *network_of(struct bpf_sock *sk)
{
	struct sock *sock = (struct sock *)bpf_skc_to_tcp_sock(sk);

	return sock ? sock->__sk_common.skc_net.net : NULL;
}

/* A read through a null pointer of the kernel's gives zero. */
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

/* Whether the caller is in a container within a pod, or in a network namespace
 * that its container has made. Either sends its packets through the pod's own.
 */
static __always_inline bool is_nested(struct net *net)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct baseline *baseline = this_baseline();
	__u32 level = task->thread_pid->level;

	if (!baseline || level <= baseline->pid_level)
		return false;
	return level > baseline->pid_level + 1 ||
	       task->nsproxy->pid_ns_for_children->child_reaper->nsproxy->net_ns != net;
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
