/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */

/* The kernel's fields that no helper gives. The loader finds their offsets. */

#pragma once

#include "maps.h"

#include <bpf/bpf_core_read.h>

#define NETFILTER_HOOKS 5

struct nf_hook_entries {
	__u16 num_hook_entries;
} __attribute__((preserve_access_index));

struct netns_nf {
	struct nf_hook_entries *hooks_ipv4[NETFILTER_HOOKS];
	struct nf_hook_entries *hooks_ipv6[NETFILTER_HOOKS];
} __attribute__((preserve_access_index));

struct ns_common {
	unsigned int inum;
} __attribute__((preserve_access_index));

struct net {
	struct ns_common ns;
	struct netns_nf nf;
} __attribute__((preserve_access_index));

struct pid {
	unsigned int level;
} __attribute__((preserve_access_index));

struct pid_namespace {
	struct task_struct *child_reaper;
} __attribute__((preserve_access_index));

struct nsproxy {
	struct pid_namespace *pid_ns_for_children;
	struct net *net_ns;
} __attribute__((preserve_access_index));

struct task_struct {
	struct task_struct *group_leader;
	__u64 start_boottime;
	struct pid *thread_pid;
	struct nsproxy *nsproxy;
} __attribute__((preserve_access_index));

typedef struct {
	struct net *net;
} __attribute__((preserve_access_index)) possible_net_t;

struct sock_common {
	int skc_bound_dev_if;
	possible_net_t skc_net;
} __attribute__((preserve_access_index));

typedef struct {
	__s64 counter;
} __attribute__((preserve_access_index)) atomic64_t;

typedef struct {
	atomic64_t refcnt;
} __attribute__((preserve_access_index)) file_ref_t;

struct file {
	atomic64_t f_count; /* until Linux 6.12 */
	file_ref_t f_ref;   /* since then; it counts from -1 */
} __attribute__((preserve_access_index));

struct socket {
	struct file *file;
} __attribute__((preserve_access_index));

struct sock {
	struct sock_common __sk_common;
	struct socket *sk_socket;
	int sk_err;
} __attribute__((preserve_access_index));

struct inet_connection_sock {
	__u8 icsk_syn_retries;
} __attribute__((preserve_access_index));

struct tcp_sock {
	__u32 write_seq;
	bool is_mptcp;
} __attribute__((preserve_access_index));
