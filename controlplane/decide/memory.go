package decide

import (
	"slices"

	"github.com/apivip/apivip/controlplane/model"
)

// recall takes up what the state file holds. Whatever apiserver is in the kernel
// served too, which makes the pins a second copy for when the file is lost. The
// kernel does not say what another pool is, and the config may have changed.
func (c *poolCore) recall(memory model.Memory, adopted []model.Route) {
	c.steered = memory.Steered || len(adopted) > 0
	c.adopted = slices.DeleteFunc(slices.Clone(adopted), func(r model.Route) bool {
		if c.pool.Extra() {
			return r.Pool == 0 || !slices.Contains(c.settings.ExtraVIPsOf(c.pool), r.VIP)
		}
		return r.Pool != 0
	})
	c.voices.service = slices.Clone(memory.Service)
	for _, route := range c.adopted {
		if route.Kind == model.ServiceVIP && !slices.Contains(c.voices.service, route.VIP) {
			c.voices.service = append(c.voices.service, route.VIP)
		}
	}

	for _, r := range slices.Concat(memory.Backends, memory.Extras) {
		if r.Pool != c.pool {
			continue
		}
		b := c.admitToKnown(r.Address, r.Discovered)
		if b == nil {
			continue
		}
		b.standing = standing{node: r.Node, discovered: r.Discovered, listed: r.Listed, served: true, absentFor: r.AbsentFor}
		b.drain = r.Drain
		if r.Foreign {
			b.foreign = charge{foreign, "it showed another cluster's certificate before the agent started"}
		}
		if r.Removed {
			b.reported = charge{removed, "its etcd member was removed before the agent started"}
		}
	}
	if c.pool.Extra() {
		return
	}
	for _, route := range c.adopted {
		for _, address := range route.Node {
			if b := c.admitToKnown(address, false); b != nil {
				b.served = true
			}
		}
	}
	c.followDrains()
}

func (c *poolCore) memory() model.Memory {
	memory := model.Memory{Service: c.voices.service, Steered: c.steered, Nodes: c.budget.nodes}
	for _, b := range c.where(func(b *backend) bool { return b.served }) {
		memory.Backends = append(memory.Backends, model.Remembered{
			Pool:       c.pool,
			Address:    b.address,
			Node:       b.node,
			Discovered: b.discovered,
			Listed:     b.listed,
			Foreign:    b.foreign.row == foreign,
			Removed:    b.reported.row == removed,
			Drain:      b.drain,
			// In coarse steps, as each one is a write to disk.
			AbsentFor: min(b.absentFor, c.settings.ForgetAfter).Truncate(c.settings.ForgetAfter / 24),
		})
	}
	return memory
}
