package discovery

import (
	"context"

	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/host/dns"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// Seeds is the addresses and names that the operator gave. With them, a node finds
// its cluster even if it was off while the whole control plane was replaced.
type Seeds struct {
	Resolve dns.Resolver
	Send    func(model.Event)
	Warn    model.Warner
}

// Run nominates the seeds, and follows the names among them until ctx ends.
func (s Seeds) Run(ctx context.Context, seeds []config.Seed) {
	var hosts []string
	for _, seed := range seeds {
		hosts = append(hosts, seed.Host)
	}
	FollowNames(ctx, s.Resolve, hosts, func(answers Answers, changed bool, failure error) {
		event := model.Nominated{Source: model.SourceSeed}
		for _, seed := range seeds {
			event.Backends = append(event.Backends, dns.WithPort(answers[seed.Host], seed.Port)...)
		}
		s.Warn(problem.SeedUnresolved, failure)
		if changed {
			s.Send(event)
		}
	})
}
