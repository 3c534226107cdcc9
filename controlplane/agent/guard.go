package agent

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/api/node"
	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/host/dns"
	"github.com/apivip/apivip/controlplane/host/locate"
	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
)

// guard refuses a config that would remove a VIP that is in use. One edit reaches every
// node, and it could cut off the kubelets that would have to fetch the correction.
func (a *agent) guard(cfg config.Config) error {
	dirs := locate.Dirs{BPFFS: a.BPFFS, StateDir: a.StateDir, Cgroup: a.sockets.cgroup(), HostRoot: a.HostRoot}
	snapshot := node.ReadWith(dirs, a.pins.Maps()) // the agent warns of damaged files elsewhere
	if snapshot.PinsErr != nil {
		return snapshot.PinsErr
	}
	removed := removedVIPs(snapshot, cfg.Settings)
	if len(removed) == 0 || cfg.Allow.RemovingBusyVIPs {
		return nil
	}
	if err := checkUnused(snapshot, removed); err != nil {
		return fmt.Errorf("%w; move its clients first, or set allow.removingBusyVIPs", err)
	}
	return nil
}

// removedVIPs returns the node's VIPs that new settings would take away.
func removedVIPs(snapshot *node.Snapshot, settings model.Settings) []netip.AddrPort {
	memory := snapshot.Memory
	memory.Answers = slices.Concat(memory.Answers, newAnswers(settings.NamedVIPs, memory.Answers))
	removed := without(snapshot.VIPs(), settings.Recalling(memory).VIPs(snapshot.Service()))

	// If another program listens at a VIP that is not steered, its clients do not depend on apivip.
	return slices.DeleteFunc(removed, func(vip netip.AddrPort) bool {
		held := slices.ContainsFunc(memory.VIPs, func(k model.KnownVIP) bool { return k.Address == vip && k.Held })
		steered := slices.ContainsFunc(snapshot.Routes, func(r model.Route) bool {
			return r.VIP == vip && r.Kind != model.AdoptedVIP && len(r.Node) > 0
		})
		return held && !steered
	})
}

// newAnswers resolves the VIPs' names that have no known answer. A config may replace an
// address by a name for the same address, and that must not count as a removal.
func newAnswers(vips []model.NamedVIP, known []model.Answer) (answers []model.Answer) {
	ctx, cancel := context.WithTimeout(context.Background(), dialTimeout)
	defer cancel()
	for _, vip := range vips {
		if !slices.ContainsFunc(slices.Concat(known, answers), func(a model.Answer) bool { return a.Host == vip.Host }) {
			ips, _ := dns.System.Lookup(ctx, vip.Host) // a name that does not resolve keeps no VIP
			for _, ip := range ips {
				answers = append(answers, model.Answer{Host: vip.Host, Address: ip})
			}
		}
	}
	return answers
}

// checkUnused fails if kubelet or any connected process uses one of the VIPs, or if that cannot be ruled out.
func checkUnused(snapshot *node.Snapshot, vips []netip.AddrPort) error {
	uses := snapshot.Kubelet.Dials(context.Background(), vips)
	if len(uses) > 0 {
		return fmt.Errorf("the config removes the VIP %s, and %s", uses[0].VIP, uses[0])
	}
	if snapshot.Kubelet.Err != nil {
		return fmt.Errorf("the config removes the VIP %s, and the agent cannot tell whether kubelet needs it: %w", vips[0], snapshot.Kubelet.Err)
	}
	census, err := snapshot.Census(nil, nil)
	users := census.Users(func(vip netip.AddrPort) bool { return slices.Contains(vips, vip) })
	if len(users) > 0 {
		return fmt.Errorf("the config removes the VIP %s, which %s is using", users[0].VIP, users[0])
	}
	if err != nil && !errors.Is(err, sockets.ErrHidden) {
		return fmt.Errorf("the config removes the VIP %s, and the agent cannot tell whether it is in use: %w", vips[0], err)
	}
	return nil
}

func without(list, others []netip.AddrPort) []netip.AddrPort {
	return slices.DeleteFunc(slices.Clone(list), func(a netip.AddrPort) bool { return slices.Contains(others, a) })
}
