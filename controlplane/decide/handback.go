package decide

import (
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
)

// handBack returns kubelet and kube-proxy to their balancer before apivip is removed. They would
// otherwise stay on one apiserver for days. It takes a running agent, as only that has the
// samples. If the removal does not follow, the addresses are adopted again.
type handBack struct {
	vips   []netip.AddrPort
	until  model.Instant
	orders []model.MoveOrder
}

func (h *handBack) begin(e model.HandBackWanted, now model.Instant) {
	*h = handBack{vips: e.VIPs, until: now.Add(handBackLasts)}
	for _, vip := range e.VIPs {
		h.orders = append(h.orders, model.MoveOrder{Purpose: model.HandBack, VIP: vip, Deadline: h.until})
	}
}

func (h *handBack) covers(vip netip.AddrPort, now model.Instant) bool {
	return now < h.until && slices.Contains(h.vips, vip)
}

func (h *handBack) moved(e model.Moved) {
	h.orders = filter(h.orders, func(order model.MoveOrder) bool { return order != e.Order })
}

func (p *pool) moveBack() {
	if p.now < p.handBack.until && !p.dryRun() && p.shared.calm(p.now) {
		p.plan.Moves = append(p.plan.Moves, p.handBack.orders...)
	}
}
