/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */

/* An index of the node's connections to the apiserver.
 *
 * All network namespaces share one table of TCP sockets, so listing one namespace's
 * sockets walks the whole table. Without the index, the agent's work would grow
 * with the number of pods times the number of sockets.
 *
 * A socket is in the index from its first SYN until it is closed or breaks. The index
 * holds tagged sockets, and sockets that the connect hook left alone and made a note of.
 */

#pragma once

#include "endpoint.h"
#include "kernel.h"

#define AF_INET 2

struct entry {
	/* For a socket that was not steered, this has only the dialled address and the process. */
	struct tag tag;
	enum outcome outcome;
	struct endpoint local, remote;
	__u32 netns; /* its inode */
	__u32 interface;
	__u32 zero;
};

/* By socket cookie. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1 << 15);
	__type(key, __u64);
	__type(value, struct entry);
} apivip_index SEC(".maps");

/* Counts failed writes to the index, as when it is full. The agent then lists all sockets again. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u64);
} apivip_missed SEC(".maps");

/* The addresses that lead to an apiserver. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 512);
	__type(key, struct endpoint);
	__type(value, bool);
} apivip_watched SEC(".maps");

/* Holds an unsteered socket's entry until the first SYN, when its local address is known. */
struct {
	__uint(type, BPF_MAP_TYPE_SK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct entry);
} apivip_notes SEC(".maps");

/* The first note stands: another program may change the address between two of our hooks. */
static __always_inline void note_unsteered(struct bpf_sock *sk, struct endpoint *dialled,
					   enum outcome outcome)
{
	struct entry *note;

	if (outcome != ORPHANED && !bpf_map_lookup_elem(&apivip_watched, dialled))
		return;
	note = bpf_sk_storage_get(&apivip_notes, sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);
	if (!note || note->outcome != STEERED)
		return;
	note->outcome = outcome;
	note->tag.vip = *dialled;
	note->tag.tgid = bpf_get_current_pid_tgid() >> 32;
	bpf_get_current_comm(note->tag.comm, sizeof(note->tag.comm));
}

#define read_end(end, ops, side)                                               \
	do {                                                                   \
		if ((ops)->family == AF_INET) {                                \
			words(end)[2] = bpf_htonl(0xffff);                     \
			words(end)[3] = (ops)->side##_ip4;                     \
			asm volatile(""); /* or the branches would share a load */ \
		} else {                                                       \
			words(end)[0] = (ops)->side##_ip6[0];                  \
			words(end)[1] = (ops)->side##_ip6[1];                  \
			words(end)[2] = (ops)->side##_ip6[2];                  \
			words(end)[3] = (ops)->side##_ip6[3];                  \
		}                                                              \
	} while (0)

static __always_inline void put_entry(__u64 cookie, struct entry *entry, __u64 flags)
{
	__u64 *missed;
	__u32 key = 0;

	if (bpf_map_update_elem(&apivip_index, &cookie, entry, flags) &&
	    (missed = bpf_map_lookup_elem(&apivip_missed, &key)))
		__sync_fetch_and_add(missed, 1);
}

static __always_inline void add_to_index(struct bpf_sock_ops *ops, struct sock *sock,
					 struct tag *tag, enum outcome outcome)
{
	struct entry entry;

	__builtin_memset(&entry, 0, sizeof(entry));
	__builtin_memcpy(&entry.tag, tag, sizeof(*tag));
	entry.outcome = outcome;
	read_end(&entry.local, ops, local);
	read_end(&entry.remote, ops, remote);
	entry.local.port = ops->local_port;
	entry.remote.port = bpf_ntohl(ops->remote_port);
	entry.netns = sock->__sk_common.skc_net.net->ns.inum;
	entry.interface = sock->__sk_common.skc_bound_dev_if;
	put_entry(bpf_get_socket_cookie(ops), &entry, BPF_ANY);
}

/* The entry is replaced whole, as the agent may be reading it. */
static __always_inline void update_index(struct bpf_sock_ops *ops, struct tag *tag)
{
	__u64 cookie = bpf_get_socket_cookie(ops);
	struct entry *entry = bpf_map_lookup_elem(&apivip_index, &cookie), updated;

	if (!entry)
		return;
	__builtin_memcpy(&updated, entry, sizeof(updated));
	__builtin_memcpy(&updated.tag, tag, sizeof(*tag));
	put_entry(cookie, &updated, BPF_EXIST);
}

static __always_inline void remove_from_index(struct bpf_sock_ops *ops)
{
	__u64 cookie = bpf_get_socket_cookie(ops);

	bpf_map_delete_elem(&apivip_index, &cookie);
}
