package moves

import (
	"net/netip"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

const handBackLasts = 3 * time.Minute

// handBack returns kubelet and kube-proxy to their load balancer before apivip is removed. They would
// otherwise stay on one apiserver for days. It needs a running agent, as only the agent has the
// samples of open requests. If the removal does not follow, the addresses are adopted again.
type handBack struct {
	vips   []netip.AddrPort
	until  model.Instant
	orders []model.MoveOrder
}

// HandBack begins to return the connections of these adopted addresses.
func (m *Mover) HandBack(vips []netip.AddrPort, now model.Instant) {
	h := handBack{vips: vips, until: now.Add(handBackLasts)}
	for _, vip := range vips {
		h.orders = append(h.orders, model.MoveOrder{Purpose: model.HandBack, VIP: vip, Deadline: h.until})
	}
	m.handBack = h
}

// HandedBack returns the addresses that must not be adopted at present.
func (m *Mover) HandedBack(now model.Instant) []netip.AddrPort {
	if now >= m.handBack.until {
		return nil
	}
	return m.handBack.vips
}
