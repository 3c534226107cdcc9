/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */

/* Tells an exec, attach or port-forward from other connections to the apiserver.
 *
 * Such a stream begins as an HTTP/1.1 upgrade, so its ClientHello does not offer h2. After that
 * only the lengths of the TLS records show. A turn is what the client sends after the server
 * has sent something. An HTTP/1.1 client begins each turn with a request, whereas a stream
 * also sends pings and keystrokes, which are shorter, and may be in the middle of a record.
 */

#pragma once

#include "header.h"

#define TLS_HANDSHAKE 22
#define TLS_DATA 23
#define TLS_ALPN 16
#define TLS_PSK_MODES 45
#define HANDSHAKE_TURNS 2

/* These are lengths of records, which are at least 16 bytes longer than their content. */
#define SHORTEST_REQUEST (64 + 16)
#define SHORTEST_H2_FRAME (9 + 16)

struct stream {
	__u32 turns;
	__u32 received; /* the count of data segments beyond which this turn has been answered */
	bool early;	/* the agent made this entry, so the ClientHello was not seen */
	bool alpn;	/* the ClientHello names protocols, though not h2 */
	bool ticket;	/* it asks for a session ticket, which may arrive after the first request */
	bool answered;
	bool certain;	/* a turn has begun with something that is no request */
};

/* The sockets that may carry a stream, by cookie. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1 << 14);
	__type(key, __u64);
	__type(value, struct stream);
} apivip_streams SEC(".maps");

static __always_inline void add_stream(__u64 cookie)
{
	struct stream stream = { .answered = true };

	bpf_map_update_elem(&apivip_streams, &cookie, &stream, BPF_ANY);
}

static __always_inline void remove_stream(__u64 cookie)
{
	bpf_map_delete_elem(&apivip_streams, &cookie);
}

/* Reads a number of up to four bytes. It is zero beyond the end of the packet. */
static __always_inline __u32 number_at(struct __sk_buff *skb, __u32 at, __u32 size)
{
	__u32 raw = 0;

	bpf_skb_load_bytes(skb, at, &raw, size);
	return bpf_ntohl(raw) >> (32 - 8 * size);
}

/* Whether this is a ClientHello that does not offer h2. */
static __always_inline bool may_upgrade(struct __sk_buff *skb, __u32 at, struct stream *stream)
{
	__u32 end = at + 5 + number_at(skb, at + 3, 2), alpn = 0;

	if (number_at(skb, at, 1) != TLS_HANDSHAKE)
		return false;
	at += 5 + 4 + 2 + 32;		 /* two headers, the version and the random bytes */
	at += 1 + number_at(skb, at, 1); /* the session ID */
	at += 2 + number_at(skb, at, 2); /* the cipher suites */
	at += 1 + number_at(skb, at, 1) + 2; /* the compression methods, and the length of the extensions */
	for (int i = 0; i < 32 && at < end; i++, at += 4 + number_at(skb, at + 2, 2)) {
		__u32 extension = number_at(skb, at, 2);

		if (extension == TLS_ALPN)
			alpn = at;
		if (extension == TLS_PSK_MODES)
			stream->ticket = true;
	}
	if (!alpn)
		return at >= end; /* otherwise the rest, which may offer h2, is in another packet */
	stream->alpn = true;
	end = alpn + 4 + number_at(skb, alpn + 2, 2);
	at = alpn + 6;
	for (int i = 0; i < 4 && at < end; i++, at += 1 + number_at(skb, at, 1))
		if (number_at(skb, at, 3) == (2 << 16 | 'h' << 8 | '2'))
			return false;
	return true;
}

static __always_inline bool is_no_request(struct __sk_buff *skb, __u32 at, struct stream *stream)
{
	bool is_record = number_at(skb, at, 3) == (TLS_DATA << 16 | 0x0303);
	__u32 length = number_at(skb, at + 3, 2);

	if (stream->early) /* it may speak HTTP/2, in which both ends send at any time */
		return is_record && length < SHORTEST_H2_FRAME;
	return stream->turns > HANDSHAKE_TURNS && (!is_record || length < SHORTEST_REQUEST);
}

/* Takes a segment that a socket sends, with the offset of its payload. It is fresh if that payload is new. */
static __always_inline void follow_stream(struct __sk_buff *skb, struct bpf_tcp_sock *numbers, __u64 cookie,
					  struct stream *stream, __u32 payload, bool fresh)
{
	if ((__s32)(numbers->data_segs_in - stream->received) > 0)
		stream->answered = true;
	if (!stream->answered || !fresh)
		return;

	stream->answered = false;
	stream->turns++;
	stream->received = numbers->data_segs_in + (stream->ticket && stream->turns == HANDSHAKE_TURNS);
	if (stream->turns > 1 || stream->early)
		stream->certain = is_no_request(skb, payload, stream);
	else if (!may_upgrade(skb, payload, stream))
		remove_stream(cookie);
}
