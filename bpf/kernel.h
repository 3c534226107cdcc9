/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */

/* The kernel's fields that no helper gives. The loader finds their offsets. */

#pragma once

#include "maps.h"

#include <bpf/bpf_core_read.h>

struct sock {
	int sk_err;
} __attribute__((preserve_access_index));

struct inet_connection_sock {
	__u8 icsk_syn_retries;
} __attribute__((preserve_access_index));

struct tcp_sock {
	__u32 write_seq;
	bool is_mptcp;
} __attribute__((preserve_access_index));
