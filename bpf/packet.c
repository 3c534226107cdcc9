// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)

//go:build ignore

/* The packet path is an object of its own, which most nodes never load. */

#include "guest.c"
#include "rescue.c"

char LICENSE[] SEC("license") = "Dual BSD/GPL";
