package discovery

import (
	"context"
	"net/netip"

	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/model"
)

// Seeds is the addresses and names that the operator gave. They are the way back
// for a node that was off while the whole control plane was replaced.
type Seeds struct {
	Resolve Resolver
	Send    func(model.Event)
	Warn    model.Warner
}

// Run nominates the seeds, and follows the names among them until ctx ends.
func (s Seeds) Run(ctx context.Context, seeds []config.Seed) {
	var hosts []string
	for _, seed := range seeds {
		hosts = append(hosts, seed.Host)
	}
	s.Resolve.Follow(ctx, hosts, func(answers [][]netip.Addr, changed bool, failure error) {
		event := model.Nominated{Source: model.SourceSeed}
		for i, ips := range answers {
			for _, ip := range ips {
				event.Backends = append(event.Backends, netip.AddrPortFrom(ip, seeds[i].Port))
			}
		}
		if s.Warn("seed-unresolved", failure, "check the name, and this node's DNS"); changed {
			s.Send(event)
		}
	})
}
