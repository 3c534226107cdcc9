package decide

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// names turns the extra VIPs that have a DNS name into addresses. The answers are
// remembered, as a node may boot while its DNS is out of reach.
type names struct {
	configured model.Settings
	answers    []model.Answer
	over       []netip.AddrPort // that found no room
}

func newNames(start Start) names {
	return names{configured: start.Settings, answers: start.Memory.Answers}
}

func (n *names) configure(settings model.Settings) { n.configured = settings }

func (n *names) resolved(e model.Resolved) {
	unanswered := func(old model.Answer) bool {
		return !slices.ContainsFunc(e.Answers, func(a model.Answer) bool { return a.Host == old.Host })
	}
	n.answers = append(filter(n.answers, unanswered), e.Answers...)
}

// expand forgets the names that the config has dropped, and returns the settings in force.
func (n *names) expand() (settings model.Settings) {
	n.answers = filter(n.answers, func(a model.Answer) bool {
		return slices.ContainsFunc(n.configured.NamedVIPs, func(vip model.NamedVIP) bool { return vip.Host == a.Host })
	})
	settings, n.over = n.configured.WithAnswers(n.answers)
	return settings
}

func (n *names) describe(plan *model.Plan) {
	if plan.Memory.Answers = n.answers; len(n.over) > 0 {
		plan.Warnings = append(plan.Warnings, model.NewWarning(problem.TooManyVIPs,
			fmt.Sprintf("the extra VIPs have more than %d addresses, so dials to %d of them are left alone, such as %s", model.MaxExtraVIPs, len(n.over), n.over[0])))
	}
}
