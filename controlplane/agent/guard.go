package agent

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/config"
	"github.com/apivip/apivip/controlplane/datapath"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/reset"
)

// guard refuses a config that would take an address away from those who use it.
// One edit reaches every node, and may cut off the kubelets that would fetch its
// correction.
func (a *agent) guard(cfg config.Config) error {
	routes, err := datapath.Routes(a.pins.Maps())
	if err != nil {
		return err
	}
	added := slices.Concat(cfg.Settings.Loopback(), cfg.Settings.ExtraVIPs)
	var removed []netip.AddrPort
	for _, route := range routes {
		if i := slices.Index(added, route.VIP); i >= 0 {
			added = slices.Delete(added, i, i+1)
		} else if route.Kind != model.ServiceVIP || !cfg.Settings.Service {
			removed = append(removed, route.VIP)
		}
	}

	if len(removed) > 0 && !cfg.Allow.RemovingBusyVIPs {
		users, err := a.sockets().Users(func(vip netip.AddrPort) bool { return slices.Contains(removed, vip) })
		if err != nil {
			return fmt.Errorf("the config removes %v, and it is not known who uses that: %w", removed, err)
		}
		if len(users) > 0 {
			return fmt.Errorf("the config removes the VIP %s, which %s is using; move its clients first, "+
				"or set allow.removingBusyVIPs", users[0].VIP, users[0])
		}
	}
	if cfg.Allow.ShadowingListeners {
		return nil
	}
	for _, vip := range added {
		// Where sockets cannot be listed, there is a warning of its own.
		if listens, _ := reset.Listens(vip); listens {
			return fmt.Errorf("the VIP %s would shadow a program that listens there; stop that, choose another address, "+
				"or set allow.shadowingListeners", vip)
		}
	}
	return nil
}
