package agent

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/host/dns"
	"github.com/apivip/apivip/controlplane/host/locate"
	"github.com/apivip/apivip/controlplane/host/state"
	"github.com/apivip/apivip/controlplane/kernel/routes"
	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
)

// guard refuses a config that would take an address away from those who use it.
// One edit reaches every node, and may cut off the kubelets that would fetch its
// correction.
func (a *agent) guard(cfg config.Config) error {
	routes, err := routes.Routes(a.pins.Maps())
	if err != nil {
		return err
	}
	routes = slices.DeleteFunc(routes, func(r model.Route) bool { return r.Kind == model.AdoptedVIP }) // which work without us
	// After a reboot or a change of layout, the kernel has yet to be told of them.
	_, memory, _ := state.Open(a.StateDir) // its error is told elsewhere
	current := config.StoredVIPs(a.StateDir, memory)
	service := memory.Service
	for _, route := range routes {
		if current = append(current, route.VIP); route.Kind == model.ServiceVIP {
			service = append(service, route.VIP)
		}
	}

	for _, known := range memory.VIPs {
		// Those who dial such an address have been reaching the program that holds it.
		if known.Held && !slices.ContainsFunc(routes, func(r model.Route) bool { return r.VIP == known.Address && len(r.Node) > 0 }) {
			current = without(current, []netip.AddrPort{known.Address})
		}
	}

	memory.Answers = append(memory.Answers, newAnswers(cfg.Settings.NamedVIPs, memory.Answers)...)
	wanted := cfg.Settings.Recalling(memory).VIPs(service)
	if removed := without(current, wanted); len(removed) > 0 && !cfg.Allow.RemovingBusyVIPs {
		if err := a.checkUnused(removed); err != nil {
			return fmt.Errorf("%w; move its clients first, or set allow.removingBusyVIPs", err)
		}
	}
	return nil
}

// newAnswers resolves the names that are new, as one may take the place of its address.
func newAnswers(vips []model.NamedVIP, known []model.Answer) (answers []model.Answer) {
	ctx, cancel := context.WithTimeout(context.Background(), dialTimeout)
	defer cancel()
	for _, vip := range vips {
		if !slices.ContainsFunc(slices.Concat(known, answers), func(a model.Answer) bool { return a.Host == vip.Host }) {
			ips, _ := dns.System.Lookup(ctx, vip.Host) // then it keeps no VIP
			for _, ip := range ips {
				answers = append(answers, model.Answer{Host: vip.Host, Address: ip})
			}
		}
	}
	return answers
}

func (a *agent) checkUnused(vips []netip.AddrPort) error {
	node := locate.Dirs{HostRoot: a.HostRoot, Cgroup: a.Cgroup}
	kubelet := node.Kubelet()
	if uses := kubelet.Dials(context.Background(), vips); len(uses) > 0 {
		return fmt.Errorf("the config removes the VIP %s, and %s", uses[0].VIP, uses[0])
	}
	if kubelet.Err != nil {
		return fmt.Errorf("the config removes the VIP %s, and the agent cannot tell whether kubelet needs it: %w", vips[0], kubelet.Err)
	}
	census, err := a.sockets().Census(nil, nil)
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
