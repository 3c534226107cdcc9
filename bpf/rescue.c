// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)

//go:build ignore

/* Rescue: a connect() whose backend refuses or stays silent ends on another.
 *
 *  1. As a tagged socket connects, its attempt is noted under the number of its
 *     SYN, which no masquerade changes. It is told to retransmit early.
 *  2. A refusal is dropped while another backend may accept, so the socket hears nothing.
 *  3. Each retransmitted SYN goes to a further backend. All that were asked stay
 *     in the race, so a link may be slow.
 *  4. The first SYN-ACK wins. Unless it is from the backend that the socket
 *     dialled, the flow is translated from then on, and the tag is corrected.
 *
 * The first link that sees the SYN does the work. That is the one by which it
 * leaves the node or, where the node is itself a backend, a pod's own.
 */

#include <linux/tcp.h>

#include "failure.h"
#include "choose.h"
#include "index.h"
#include "kernel.h"
#include "quota.h"
#include "translate.h"

#define MAX_TRIES 4
/* After this long, a refusal reaches the socket even if other backends are still silent. */
#define HIDE_REFUSALS_FOR (2 * SECOND)
/* When a VIP's only backend refuses, the agent may have others to fall back on. */
#define AGENT_ANSWERS_WITHIN (250 * MILLISECOND)
/* A SYN that is seen again within this time is the same packet, on another link. */
#define SYN_SPACING (50 * MILLISECOND)
/* A tenth of the usual timeout needs three more doublings to last as long. */
#define USUAL_SYN_RETRIES 6
#define EXTRA_SYN_RETRIES 3

/* Left in skb->cb[4] of a packet that is redirected, and so passes our programs again. Its new
 * endpoints may be those that another flow began with.
 */
#define REDIRECTED 0xa91f1b5c

#define LOOPBACK 1 /* its index in every namespace */
#define ON_THE_WAY_OUT 0

/* In jiffies. */
const volatile __u32 first_timeout;

struct try {
	struct endpoint backend;
	__u32 slot;
	bool failed;
};

struct attempt {
	__u64 began;
	__u64 last_syn;
	__u64 tried; /* slots */
	struct endpoint vip;
	struct endpoint client;
	struct try tries[MAX_TRIES]; /* the first is the socket's own */
	__u32 count;
	__u32 turn;
	__u32 winner;
	__u32 answer; /* the number of the winner's SYN */
	__u32 link;
	__u32 pool;
	bool from_node;
	bool over;
};

/* Losing an attempt leaves its connect as it would be without rescue. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 4096);
	__type(key, __u32);
	__type(value, struct attempt);
} apivip_attempts SEC(".maps");

/* The link that leads to each backend, as the agent last found it. The kernel
 * would tell a program only on a node that forwards.
 */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 2 * MAX_VIPS * MAX_BACKENDS);
	__type(key, struct endpoint);
	__type(value, __u32);
} apivip_exits SEC(".maps");

static __always_inline __u32 exit_to(struct endpoint *backend)
{
	__u32 *link = bpf_map_lookup_elem(&apivip_exits, backend);

	return link ? *link : 0;
}

static __always_inline struct try *try_at(struct attempt *a, __u64 index)
{
	barrier_var(index);
	return &a->tries[index % MAX_TRIES];
}

static __always_inline struct backend_filter filter_of(struct attempt *a)
{
	return (struct backend_filter){ a->from_node, family_of(&a->tries[0].backend), a->tried };
}

static __always_inline bool has_untried(struct attempt *a)
{
	struct vip *vip = bpf_map_lookup_elem(&apivip_vips_v2, &a->vip);

	return vip && a->count < MAX_TRIES && candidates(vip, filter_of(a));
}

static __always_inline void begin(struct bpf_sock_ops *ops, struct tcp_sock *tcp, struct tag *tag)
{
	int retries = ((struct inet_connection_sock *)tcp)->icsk_syn_retries ?: USUAL_SYN_RETRIES;
	__u32 opening = tcp->write_seq;
	struct attempt a;

	/* The kernel asks again at each timeout, to know when to give up. */
	if (opening != tag->send_base) {
		if (bpf_map_lookup_elem(&apivip_attempts, &tag->send_base))
			ops->reply = first_timeout;
		return;
	}
	if (!exit_to(&tag->backend))
		return;

	/* An initializer leaves the padding unwritten, which older verifiers refuse. */
	__builtin_memset(&a, 0, sizeof(a));
	a.began = bpf_ktime_get_ns();
	a.tried = slot_bit(tag->slot);
	a.vip = tag->vip;
	a.tries[0].backend = tag->backend;
	a.tries[0].slot = tag->slot;
	a.count = 1;
	a.pool = tag->pool;
	a.from_node = tag->from_node;
	if (bpf_map_update_elem(&apivip_attempts, &opening, &a, BPF_ANY))
		return;
	retries += EXTRA_SYN_RETRIES;
	bpf_setsockopt(ops, IPPROTO_TCP, TCP_SYNCNT, &retries, sizeof(retries));
	ops->reply = first_timeout;
}

static __always_inline void settle(struct bpf_sock_ops *ops, struct tag *tag)
{
	struct attempt *a = bpf_map_lookup_elem(&apivip_attempts, &tag->send_base);

	if (!a || !same_endpoint(&a->tries[0].backend, &tag->backend))
		return;
	a->over = true;
	if (!a->winner)
		return;
	skip_for(&tag->vip, tag->tgid, tag->slot);
	tag->backend = try_at(a, a->winner)->backend;
	tag->slot = try_at(a, a->winner)->slot;
	update_index(ops, tag);
}

SEC("sockops")
int apivip_rescue(struct bpf_sock_ops *ops)
{
	struct bpf_sock *sk = ops->sk;
	struct tcp_sock *tcp;
	struct tag *tag;

	if (!sk)
		return 1;
	tag = bpf_sk_storage_get(&apivip_tags, sk, NULL, 0);
	/* The agent's probes must hear what their own backend says. */
	if (!tag || tag->state == TAG_BYPASS)
		return 1;
	tcp = bpf_skc_to_tcp_sock(sk);

	if (tcp && ops->op == BPF_SOCK_OPS_TIMEOUT_INIT && tag->state == TAG_CONNECTING)
		begin(ops, tcp, tag);
	else if (ops->op == BPF_SOCK_OPS_ACTIVE_ESTABLISHED_CB)
		settle(ops, tag);
	return 1;
}

/* Adds a backend to the race, if one is left that this link can reach. */
static __always_inline bool add_backend(struct attempt *a, __u32 opening)
{
	struct vip *vip = bpf_map_lookup_elem(&apivip_vips_v2, &a->vip);
	struct round_robin at_random = { .last_slot = NO_SLOT };
	struct flow_key same_port = { a->client, .link = a->link, .rescued = true };
	struct try try = {};
	struct flow *flow;
	__u32 link;

	if (!vip || a->count >= MAX_TRIES)
		return false;
	try.slot = choose(vip, filter_of(a), &at_random, bpf_ktime_get_ns(), &try.backend);
	if (try.slot == NO_SLOT)
		return false;
	a->tried |= slot_bit(try.slot);
	link = exit_to(&try.backend);
	/* The node's answer to a pod would not pass this link. */
	if (!link || (link == LOOPBACK && !a->from_node && a->link == ON_THE_WAY_OUT))
		return false;
	same_port.server = try.backend;
	flow = bpf_map_lookup_elem(&apivip_flows, &same_port);
	if ((flow && is_live(flow)) || !vacate(same_port, opening))
		return false;
	*try_at(a, a->count) = try;
	a->turn = a->count++;
	return true;
}

/* Returns the backend for a SYN, or NULL to leave it as it is. */
static __always_inline struct endpoint *on_syn(struct packet *p, __u32 link)
{
	struct attempt *a = bpf_map_lookup_elem(&apivip_attempts, &p->seq);
	__u64 now = bpf_ktime_get_ns();
	bool first;

	if (!a || a->over || p->payload || !same_endpoint(&a->tries[0].backend, &p->to))
		return NULL;
	first = !a->last_syn;
	if (!first && (a->link != link || now - a->last_syn < SYN_SPACING))
		return NULL;
	a->last_syn = now;
	a->link = link;
	a->client = p->from;
	if (!first && !add_backend(a, p->seq))
		a->turn = (a->turn + 1) % a->count;
	return a->turn ? &try_at(a, a->turn)->backend : NULL;
}

static __always_inline int to_backend(struct __sk_buff *skb, __u32 link)
{
	struct flow_key key = { .link = link, .rescued = true };
	struct frame f = { skb };
	struct endpoint *backend;
	struct packet p = {};
	struct flow *flow;

	if (link == ON_THE_WAY_OUT && skb->cb[4] == REDIRECTED) {
		skb->cb[4] = 0;
		return NEXT;
	}
	if (!parse(f, &p))
		return NEXT;
	flow = flow_from_client(&p, &key);

	if (p.flags == SYN && !(flow && flow->opening == p.seq)) {
		if (flow)
			forget(&key, flow);
		vacate(key, p.seq);
		backend = on_syn(&p, link);
		if (!backend)
			return NEXT;
	} else if (flow) {
		follow(flow, &flow->client, &flow->server, &p);
		backend = &flow->backend;
	} else {
		return NEXT;
	}

	if (!translate(f, &p, DESTINATION, backend))
		return TC_ACT_SHOT;
	if (link != ON_THE_WAY_OUT)
		return NEXT;
	/* It was routed and framed for the first backend. */
	skb->cb[4] = REDIRECTED;
	return bpf_redirect_neigh(exit_to(backend) ?: skb->ifindex, NULL, 0, 0);
}

enum action { LEAVE, DROP, TRANSLATE };

static __always_inline enum action on_accepted(struct attempt *a, __u32 index, struct packet *p)
{
	struct flow_key key = { p->to, a->tries[0].backend, a->link, .rescued = true };
	struct flow *flow = new_flow(p->ack - 1);

	if (!flow)
		return DROP;
	flow->backend = p->from;
	note_answer(flow, p);
	if (index && admit(&key, flow) != ADMITTED) {
		count_packet(rescues_lost);
		try_at(a, index)->failed = true;
		return DROP;
	}
	a->answer = p->seq;
	a->winner = index;
	a->over = true;
	if (!index)
		return LEAVE;
	count_packet(rescued);
	return TRANSLATE;
}

static __always_inline enum action on_refused(struct attempt *a, __u32 index, struct packet *p)
{
	__u64 age = bpf_ktime_get_ns() - a->began;
	bool may_succeed = has_untried(a) || (a->count == 1 && age < AGENT_ANSWERS_WITHIN);

	try_at(a, index)->failed = true;
	for (__u32 i = 0; i < MAX_TRIES; i++)
		may_succeed |= i < a->count && !a->tries[i].failed;
	if (!may_succeed || age > HIDE_REFUSALS_FOR) {
		a->over = true;
		return index ? TRANSLATE : LEAVE;
	}

	/* Do what sockops.c would have done if the socket had seen the refusal. */
	if (a->from_node)
		mark_for_all(a->pool, try_at(a, index)->slot);
	tell_agent(EVENT_REFUSED, &p->from);
	count_packet(refusals_hidden);
	return DROP;
}

/* Judges what may be an answer to a SYN. To translate it, sets the sender that
 * the socket expects.
 */
static __always_inline enum action on_answer(struct packet *p, __u32 link, struct endpoint *dialled)
{
	__u32 opening = p->ack - 1, index;
	struct attempt *a = bpf_map_lookup_elem(&apivip_attempts, &opening);

	if (!a || a->link != link || !same_endpoint(&a->client, &p->to))
		return LEAVE;
	for (index = 0; !same_endpoint(&a->tries[index].backend, &p->from);)
		if (++index == MAX_TRIES)
			return LEAVE;

	/* The client resets a loser, as it knows nothing of it. Only the first
	 * backend would be taken for the winner. The numbers tell the two apart.
	 */
	if (a->over)
		return a->winner && !index && p->seq - a->answer > 1 ? DROP : LEAVE;
	*dialled = a->tries[0].backend;
	return p->flags & SYN ? on_accepted(a, index, p) : on_refused(a, index, p);
}

static __always_inline int to_client(struct __sk_buff *skb, __u32 link)
{
	struct flow_key key = { .link = link, .rescued = true };
	enum action action = LEAVE;
	struct frame f = { skb };
	struct packet p = {};
	struct flow *flow;

	if (!parse(f, &p))
		return NEXT;
	flow = flow_to_client(&p, &key);
	if (flow) {
		follow(flow, &flow->server, &flow->client, &p);
		action = TRANSLATE;
	} else if (p.flags == (SYN | ACK) || p.flags == (RST | ACK) || p.unreachable) {
		action = on_answer(&p, link, &key.server);
	}

	if (action == LEAVE)
		return NEXT;
	if (action == DROP || !translate(f, &p, SOURCE, &key.server))
		return TC_ACT_SHOT;
	/* IPv4 takes a packet from one of the node's own addresses only by loopback. */
	if (link == ON_THE_WAY_OUT && p.family == IPV4 && exit_to(&key.server) == LOOPBACK &&
	    skb->ifindex != LOOPBACK)
		return bpf_redirect_neigh(LOOPBACK, NULL, 0, 0);
	return NEXT;
}

SEC("tc")
int apivip_exit_tx(struct __sk_buff *skb)
{
	return to_backend(skb, ON_THE_WAY_OUT);
}

SEC("tc")
int apivip_exit_rx(struct __sk_buff *skb)
{
	return to_client(skb, ON_THE_WAY_OUT);
}

SEC("tc")
int apivip_pod_rx(struct __sk_buff *skb)
{
	return to_backend(skb, skb->ifindex);
}

SEC("tc")
int apivip_pod_tx(struct __sk_buff *skb)
{
	return to_client(skb, skb->ifindex);
}
