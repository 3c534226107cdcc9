package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/host/bootunit"
	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
	"github.com/apivip/apivip/controlplane/ops/phrase"
)

// bootUnit is what would bring the VIPs back after a reboot.
type bootUnit struct {
	unknown error // why the unit could not be checked
	problem error // why the unit would not run
}

func surveyBoot(h bootunit.Host) bootUnit {
	err := h.BySystemd()
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("no systemd runs in %s", h.Root)
	}
	if err != nil {
		return bootUnit{unknown: err}
	}
	return bootUnit{problem: h.RestoresAtBoot()}
}

// kubeletAddresses returns the addresses of kubelet's server, or none if its name does not resolve.
func (f *facts) kubeletAddresses() []netip.AddrPort {
	server, _ := config.ParseSeed(f.identity.kubelet.Cluster.Server) // a malformed server has no address
	return f.cluster.addresses(server)
}

// kubeletVIP returns the VIP that kubelet depends on, if any. Before the install,
// only apivip's loopback address counts, because another program still serves any other.
func (f *facts) kubeletVIP() netip.AddrPort {
	for _, server := range f.kubeletAddresses() {
		if slices.ContainsFunc(f.Memory.VIPs, func(k model.KnownVIP) bool { return k.Address == server && k.Held }) && !f.Config.Settings.ShadowListeners {
			continue // another program listens there
		}
		if slices.Contains(f.Config.Settings.Loopback(), server) || f.isVIP(server) && (f.Memory.Steered || f.hasVIPs()) || f.abandoned(server) {
			return server
		}
	}
	return netip.AddrPort{}
}

// abandoned reports whether an address is the usual loopback VIP, which the config
// has moved or turned off, and at which no other program listens.
func (f *facts) abandoned(address netip.AddrPort) bool {
	a, tried := f.cluster.answerOf(address)
	return slices.Contains(config.Default().Settings.Loopback(), address) && (!tried || a.result == model.Refused)
}

func checkReboot(f *facts, r *checkResult) {
	k, vip := f.identity.kubelet, f.kubeletVIP()
	enabled := f.boot.problem == nil && f.boot.unknown == nil
	switch {
	case f.identity.kubeletErr != nil && !enabled:
		r.skip("it is not known whether kubelet needs a VIP: %v", f.identity.kubeletErr)
	case f.boot.unknown != nil && vip.IsValid():
		r.skip("%v; `apivip restore` should run before kubelet", f.boot.unknown)
	case f.boot.problem != nil && vip.IsValid():
		r.say("kubelet would be cut off")
		r.find(problem.BootUnitMissing,
			fmt.Sprintf("%s names the VIP %s, but %v. After a reboot kubelet would not reach the API", k.Path, vip, f.boot.problem))
	case !enabled && f.installed() && k.Cluster.Server != "" && len(f.kubeletAddresses()) == 0:
		r.skip("it is not known whether kubelet needs a VIP: %s does not resolve, and %v", k.Cluster.Server, cmp.Or(f.boot.problem, f.boot.unknown))
	case !enabled && f.installed():
		r.say("kubelet needs no VIP to boot, so the VIPs come back with the agent")
	case f.stateHidden():
		r.skip("the state directory " + needsRoot)
	case vip.IsValid() && len(f.Memory.Backends) == 0:
		r.say("kubelet would be cut off")
		r.find(problem.BootStateEmpty, fmt.Sprintf("%s names the VIP %s, but the state directory holds no backend to restore", k.Path, vip))
	case f.installed():
		r.say("the boot unit is enabled, with %s to restore", phrase.Count(len(f.Memory.Backends), "backend"))
	default:
		r.say("there is nothing to restore yet")
	}
}
