package chores

import (
	"net/netip"
	"slices"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// To find kubelet takes a walk over the node's processes.
const findKubeletEvery = 30 * time.Second

// kubeletFiles looks for kubelet again when one of its files or the VIPs have changed, and now and then.
type kubeletFiles struct {
	reading bool
	vips    []netip.AddrPort // at the latest reading
	due     model.Instant
}

func (k *kubeletFiles) take(a *agenda, event model.Event) {
	switch event.(type) {
	case model.KubeletRead:
		k.reading, k.due = false, a.now.Add(findKubeletEvery)
	case model.KubeletChanged:
		k.due = a.now
	}
}

func (k *kubeletFiles) plan(a *agenda, _ *model.Plan) {
	if !k.reading && (a.roughlyReached(k.due) || !slices.Equal(a.vips, k.vips)) {
		k.reading, k.vips = true, a.vips
		start(a, model.ReadKubelet{Known: a.kubelet})
	}
}
