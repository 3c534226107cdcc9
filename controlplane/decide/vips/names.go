package vips

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// Names turns the extra VIPs that have a DNS name into addresses. The answers are
// remembered, as a node may boot while its DNS is out of reach.
type Names struct {
	configured model.Settings
	answers    []model.Answer
	over       []netip.AddrPort // the addresses that found no room
}

// Configure takes new settings and any new answers. It returns the settings in force.
func (n *Names) Configure(settings model.Settings, answers []model.Answer) model.Settings {
	n.configured = settings
	return n.Resolve(answers)
}

// Resolve takes new answers, and forgets the names that the config has dropped. It returns the settings in force.
func (n *Names) Resolve(answers []model.Answer) (settings model.Settings) {
	kept := without(n.answers, func(old model.Answer) bool {
		return slices.ContainsFunc(answers, func(a model.Answer) bool { return a.Host == old.Host })
	})
	n.answers = without(append(kept, answers...), func(a model.Answer) bool {
		return !slices.ContainsFunc(n.configured.NamedVIPs, func(vip model.NamedVIP) bool { return vip.Host == a.Host })
	})
	settings, n.over = n.configured.WithAnswers(n.answers)
	return settings
}

// Answers returns the latest answer for each name.
func (n *Names) Answers() []model.Answer { return n.answers }

// Warnings tells of the addresses that found no room.
func (n *Names) Warnings() []model.Warning {
	if len(n.over) == 0 {
		return nil
	}
	return []model.Warning{model.NewWarning(problem.TooManyVIPs,
		fmt.Sprintf("the extra VIPs have more than %d addresses, so dials to %d of them are left alone, such as %s", model.MaxExtraVIPs, len(n.over), n.over[0]))}
}

// without leaves its argument unchanged, as an earlier plan may still refer to it.
func without[T any](items []T, match func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), match)
}
