// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)

//go:build ignore

/* The hook families share their maps, so they are compiled as one object. */

#include "connect.c"
#include "egress.c"
#include "peer.c"
#include "sockops.c"

char LICENSE[] SEC("license") = "Dual BSD/GPL";
