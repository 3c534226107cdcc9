package agent

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/host/config"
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
	// After a reboot or a change of layout, the kernel has yet to be told of them.
	_, memory, _ := state.Open(a.StateDir) // its error is told elsewhere
	current := config.StoredVIPs(a.StateDir, memory.Service)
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

	wanted := cfg.Settings.VIPs(service)
	if removed := without(current, wanted); len(removed) > 0 && !cfg.Allow.RemovingBusyVIPs {
		if err := a.checkUnused(removed); err != nil {
			return fmt.Errorf("%w; move its clients first, or set allow.removingBusyVIPs", err)
		}
	}
	return nil
}

func (a *agent) checkUnused(vips []netip.AddrPort) error {
	node := locate.Dirs{HostRoot: a.HostRoot, Cgroup: a.Cgroup}
	if uses := node.Kubelet().Dials(context.Background(), vips); len(uses) > 0 {
		return fmt.Errorf("the config removes the VIP %s, and %s", uses[0].VIP, uses[0])
	}
	census, err := a.sockets().Census()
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
