// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)

//go:build ignore

/* Guests have a kernel of their own, so their flows are translated on the link
 * that faces them: before the node routes, filters or masquerades a packet, and
 * after it has undone all that for the reply.
 *
 * XDP is a short cut for flows under way. The TC program handles the packets
 * that XDP passes on, and those that the kernel never shows to XDP.
 */

#include "failure.h"
#include "choose.h"
#include "quota.h"
#include "translate.h"

/* A guest has its own round-robin state, under a process ID that no real process has. */
static __always_inline __u32 tgid_of(struct flow_key *key)
{
	return key->link | 1U << 31;
}

static __always_inline void note_framing(struct __sk_buff *skb, struct packet *p, struct flow *flow)
{
	bpf_skb_load_bytes(skb, 0, flow->macs, sizeof(flow->macs));
	if (skb->vlan_present) {
		__be16 tag[] = { skb->vlan_proto, bpf_htons(skb->vlan_tci) };

		__builtin_memcpy(flow->vlans[0], tag, sizeof(tag));
	}
	for (int i = 0; i < MAX_VLAN_TAGS; i++)
		if (p->ip > ETH_HLEN + i * VLAN_TAG_SIZE)
			bpf_skb_load_bytes(skb, sizeof(flow->macs) + i * VLAN_TAG_SIZE,
					   flow->vlans[i + 1], VLAN_TAG_SIZE);
}

static __always_inline __u32 choose_for_guest(struct flow_key *key, struct vip *vip, __u64 now,
					      struct endpoint *backend)
{
	struct round_robin_key whose = { .vip = key->server, .tgid = tgid_of(key) };
	struct backend_filter filter = { .family = family_of(&key->server), .prefer_near = true };
	struct round_robin *rr = round_robin_of(&whose);

	return rr ? choose(vip, filter, rr, now, backend) : NO_SLOT;
}

/* Makes a flow for a SYN, if it can. Returns false if the SYN must be dropped. */
static __always_inline bool open_flow(struct __sk_buff *skb, struct packet *p, struct flow_key *key)
{
	struct vip *vip = bpf_map_lookup_elem(&apivip_vips_v2, &key->server);
	struct flow *flow = new_flow(p->seq);
	struct lease *lease = agent_lease();
	__u64 now = bpf_ktime_get_ns();

	if (!vip || !lease || !flow) {
		vacate(*key, p->seq);
		return true;
	}
	if (is_orphaned(vip, lease, now)) {
		count_packet(orphaned);
		return true;
	}
	flow->slot = choose_for_guest(key, vip, now, &flow->backend);
	if (flow->slot == NO_SLOT) {
		count_packet(no_backend);
		return true;
	}
	note_framing(skb, p, flow);

	switch (admit(key, flow)) {
	case CLASHED: /* the guest will retransmit the SYN, which then goes to the next backend */
		count_packet(clashed);
		return false;
	case OVER_QUOTA:
		count_packet(over_quota);
		return true;
	case TABLE_FULL:
		count_packet(table_full);
		return true;
	default:
		count_packet(steered);
		return true;
	}
}

/* As in sockops.c, an early tail-loss probe does not count. It repeats the last of
 * several unacknowledged segments.
 */
static __always_inline bool is_retransmission(struct packet *p, struct flow *flow)
{
	__u32 end = p->seq + p->payload;
	bool early_probe = end == flow->client.next && after(p->seq, flow->server.acked);

	return p->payload && !after(end, flow->client.next) && !early_probe;
}

static __always_inline bool forward(struct frame f, struct packet *p, struct flow *flow)
{
	if (is_retransmission(p, flow))
		tell_of_retransmission(&flow->backend, &flow->quiet_until);
	follow(flow, &flow->client, &flow->server, p);
	return translate(f, p, DESTINATION, &flow->backend);
}

/* Once its backend is evicted, a packet from either end of a flow is answered with a RST. */
static __always_inline int answer_with_reset(struct frame f, struct packet *p, __u32 link,
					     __u64 way_back)
{
	if ((p->flags & (ACK | RST)) != ACK || !turn_into_reset(f, p))
		return TC_ACT_SHOT;
	return bpf_redirect(link, way_back);
}

SEC("tc")
int apivip_guest_rx(struct __sk_buff *skb)
{
	struct flow_key key = { .link = skb->ifindex };
	struct frame f = { skb };
	struct packet p = {};
	struct flow *flow;

	if (!parse(f, &p))
		return NEXT;
	flow = flow_from_client(&p, &key);

	if (p.flags == SYN && !(flow && flow->opening == p.seq && is_live(flow))) {
		/* A SYN that was not answered goes elsewhere the next time. */
		if (flow && flow->opening == p.seq) {
			skip_for(&key.server, tgid_of(&key), flow->slot);
			tell_agent(EVENT_RETRANSMITTED, &flow->backend);
		}
		if (flow)
			forget(&key, flow);
		if (!open_flow(skb, &p, &key))
			return TC_ACT_SHOT;
		flow = bpf_map_lookup_elem(&apivip_flows, &key);
	}
	if (!flow)
		return NEXT;

	/* The agent has sent the guest a FIN. A RST must not follow until the guest has closed. */
	if (flow->evicted && !(p.flags & (RST | FIN)) && bpf_ktime_get_ns() < flow->quiet_until)
		return TC_ACT_SHOT;
	if (flow->evicted && !(p.flags & RST))
		return answer_with_reset(f, &p, key.link, 0);
	return forward(f, &p, flow) ? NEXT : TC_ACT_SHOT;
}

SEC("xdp")
int apivip_xdp(struct xdp_md *xdp)
{
	struct flow_key key = { .link = xdp->ingress_ifindex };
	struct frame f = { xdp, .xdp = true };
	struct packet p = {};
	struct flow *flow;
	bool did_offload;

	if (!parse(f, &p) || p.flags & SYN)
		return XDP_PASS;
	flow = flow_from_client(&p, &key);
	if (!flow || flow->evicted)
		return XDP_PASS;

	/* XDP is not told whether the checksum is finished. One in 65536 that is
	 * looks as if it were not, so it takes two in a row to convince us. Some
	 * drivers leave out the length when they offload segmentation.
	 */
	did_offload = flow->offloads;
	f.offloaded = p.check == pseudo_sum(&p, p.end - p.transport) || p.check == pseudo_sum(&p, 0);
	flow->offloads = f.offloaded;
	if (f.offloaded && !did_offload)
		return XDP_PASS;

	count_packet(by_xdp);
	return forward(f, &p, flow) ? XDP_PASS : XDP_DROP;
}

SEC("tc")
int apivip_guest_tx(struct __sk_buff *skb)
{
	struct flow_key key = { .link = skb->ifindex };
	struct frame f = { skb };
	struct packet p = {};
	struct flow *flow;

	if (!parse(f, &p))
		return NEXT;
	flow = flow_to_client(&p, &key);
	if (!flow)
		return NEXT;

	if (!flow->answered) {
		/* It may be for a connection that the guest made to the backend itself. */
		if (!after(p.ack, flow->opening) || after(p.ack, flow->client.next) ||
		    !(p.flags & (SYN | RST) || is_error(&p)))
			return NEXT;
		if (p.flags & SYN) {
			note_answer(flow, &p);
		} else if (p.flags & RST) {
			flow->reset = true;
			skip_for(&key.server, tgid_of(&key), flow->slot);
			tell_agent(EVENT_REFUSED, &flow->backend);
		}
	}
	follow(flow, &flow->server, &flow->client, &p);
	if (flow->evicted && !(p.flags & RST))
		return answer_with_reset(f, &p, key.link, BPF_F_INGRESS);
	return translate(f, &p, SOURCE, &key.server) ? NEXT : TC_ACT_SHOT;
}
