package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
	"github.com/apivip/apivip/controlplane/ops/phrase"
	"github.com/apivip/apivip/loader"
)

// isCilium goes by names such as cil_sock4_connect.
func isCilium(o loader.Occupant) bool { return strings.HasPrefix(o.Name, "cil_") }

func checkCilium(f *facts, r *checkResult) {
	var risk string
	switch {
	case slices.ContainsFunc(f.hooks.near, isCilium):
		risk = "Cilium's socket load balancer is on the same hooks, and whichever was attached first gets the Service address"
	case len(f.processes.where(func(p process) bool { return p.name() == "cilium-agent" })) > 0:
		risk = "Cilium runs here, and some of its releases do not start while another link is on the root cgroup's socket hooks"
	default:
		f.processes.sayNone(r)
		return
	}
	switch {
	case f.stateHidden():
		r.skip("found; the config " + needsRoot)
	case f.Config.Attach != config.AttachRoot:
		r.say("found, and attach: %s keeps out of its way", f.Config.Attach)
	default:
		r.say("found, with attach: root")
		r.find(problem.CiliumOnRoot, risk)
	}
}

func isSidecar(p process) bool {
	if p.name() == "pilot-agent" { // Istio's gateways run it too, and capture nothing
		return slices.Contains(p.args, "sidecar")
	}
	return slices.Contains([]string{"linkerd2-proxy", "kuma-dp", "consul-dataplane"}, p.name())
}

func checkMesh(f *facts, r *checkResult) {
	sidecars, settings := f.processes.where(isSidecar), f.Config.Settings
	switch {
	case len(sidecars) == 0:
		f.processes.sayNone(r)
	case f.stateHidden():
		r.skip("%s; the config "+needsRoot, phrase.Count(len(sidecars), "sidecar"))
	case !settings.Service || settings.ServiceScope != model.ScopeEveryPod:
		r.say("%s, and their pods' dials to the Service address are left alone", phrase.Count(len(sidecars), "sidecar"))
	default:
		r.say("%s", phrase.Count(len(sidecars), "sidecar"))
		r.find(problem.SidecarMesh,
			"a sidecar sees a backend's address in place of the Service address, so the mesh's rules for that stop matching: "+some(sidecars))
	}
}

func isKonnectivityAgent(p process) bool {
	return p.name() == "proxy-agent" || p.name() == "konnectivity-agent" ||
		slices.ContainsFunc(p.args[1:], func(arg string) bool { return strings.HasPrefix(arg, "--proxy-server-host") })
}

func checkKonnectivity(f *facts, r *checkResult) {
	agents := f.processes.where(isKonnectivityAgent)
	if len(agents) == 0 {
		f.processes.sayNone(r)
		return
	}
	stopping := 0
	for _, p := range agents {
		if !p.enables("--sync-forever") && !p.enables("--count-server-leases") {
			stopping++
			r.find(problem.KonnectivityStops.About(p),
				fmt.Sprintf("%s stops dialling once it has as many servers as it last heard of, so it can miss new ones, with or without a VIP", p))
		}
	}
	r.say("%d of %s will go on dialling", len(agents)-stopping, phrase.Count(len(agents), "agent"))
}
