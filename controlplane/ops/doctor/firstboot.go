package doctor

import (
	"context"
	"fmt"
	"slices"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// On its first start an agent has no state file. It has its seeds and the server of its
// credentials, which is the Service address in a pod. With no seeds it also tries kubelet's
// server. It does not have the kubeconfig that was passed to the doctor.

// hasSeed reports whether an agent would start with an address that is not a VIP.
func (f *facts) hasSeed() bool {
	seeds := f.Config.Seeds
	if len(seeds) == 0 {
		seeds = seedsOf(f.identity.kubelet.Cluster.Server)
	}
	seeds = slices.Concat(seeds, seedsOf(f.identity.unit.server))
	return slices.ContainsFunc(seeds, f.avoidsVIPs) ||
		slices.ContainsFunc(f.agentBackends(), func(b status.Backend) bool { return slices.Contains(b.Sources, model.SourceSeed) })
}

// avoidsVIPs reports whether a seed has an address that is not a VIP. A name that does not
// resolve also counts, because it gets a finding of its own.
func (f *facts) avoidsVIPs(seed config.Seed) bool {
	addresses := f.cluster.addresses(seed)
	return len(addresses) == 0 || len(slices.DeleteFunc(addresses, f.isVIP)) > 0
}

// givenSeed reports whether the doctor's own --kubeconfig would do as a seed, for
// an agent that is yet to be installed with it.
func (f *facts) givenSeed() bool {
	id := f.identity
	server, err := config.ParseSeed(id.server)
	return err == nil && !id.borrowed && !id.inPod && id.unit.path == "" && f.avoidsVIPs(server)
}

// dialService returns nil if the answer does not matter, or if the dial could not skip apivip's hook.
func dialService(ctx context.Context, f *facts) *answer {
	if f.hasSeed() || len(f.serviceAddresses()) == 0 || f.PinsErr != nil {
		return nil
	}
	return &probeAll(ctx, client.Dialer{Bypass: f.dialer().Bypass}, f.serviceAddresses()[:1])[0]
}

func checkFirstBoot(f *facts, r *checkResult) {
	stuck := func(why string) {
		level, whom := Error, "the agent"
		if len(f.Memory.Backends) > 0 {
			level, whom = Warning, "on a new node, or without its state file, the agent"
		} else if f.givenSeed() {
			level, whom = Warning, "in a pod, which will not have "+f.identity.origin+", the agent"
		}
		r.say("would not find the API")
		r.find(problem.FirstBootStuck.At(level), fmt.Sprintf("%s would never find an apiserver: there is no seed, and %s", whom, why))
	}
	server := addressOf(f.identity.unit.server)
	switch dial := f.serviceDial; {
	case f.hasSeed():
		r.say("has a seed, and needs no kube-proxy")
	case f.stateHidden():
		r.skip("the config " + needsRoot)
	case slices.Contains(f.Config.Settings.Loopback(), server):
		stuck(fmt.Sprintf("the server in %s is the VIP %s", f.identity.unit.path, server))
	case f.sockets.kubeProxyVIP.IsValid():
		stuck(fmt.Sprintf("kube-proxy, which has to make the Service address work, is itself a client of the VIP %s", f.sockets.kubeProxyVIP))
	case dial == nil:
		r.skip("there is no seed, and the Service address could not be tried")
	case dial.passed():
		r.say("has no seed, and goes through kube-proxy")
		r.find(problem.FirstBootKubeProxy, "there is no seed, so an agent's first start needs kube-proxy, or its replacement, to work without a VIP")
	case !slices.ContainsFunc(f.cluster.backends, answer.passed) && len(f.cluster.backends) > 0:
		r.skip("there is no seed, and the Service address cannot be tested while no apiserver is ready")
	default:
		stuck(fmt.Sprintf("without apivip the Service address %s %s. Is there a kube-proxy?", dial.address, dial.trouble()))
	}
}
