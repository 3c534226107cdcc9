package doctor

import (
	"context"
	"net/netip"
	"slices"
	"sync"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/kernel/routes"
	"github.com/apivip/apivip/controlplane/model"
)

// cluster is the control plane, as this node can reach it.
type cluster struct {
	backends []answer // the apiservers and the unlisted seeds, in order
	// fallbacks are VIPs that were tried past our hook, for want of a backend.
	// kube-proxy or a load balancer may be behind them.
	fallbacks []answer
	extras    []answer // the backends of VIPs that do not lead to the apiserver

	foreign map[netip.AddrPort]string // the servers of another cluster with the same keys, each with the reason

	seeds      []netip.AddrPort        // with the servers of kubeconfigs
	names      map[string][]netip.Addr // what the seeds' names resolve to
	unresolved []unresolved
	api        api
}

type unresolved struct {
	seed config.Seed
	err  error
}

// surveyCluster probes the backends that the node knows, asks one of them for
// the rest, and probes those.
func surveyCluster(ctx context.Context, f *facts) cluster {
	c := cluster{foreign: f.knownForeign()}
	dialer := f.dialer()
	dialer.Doubted = func(ip netip.Addr) bool { // as the agent doubts an address that it merely remembers
		at := func(a netip.AddrPort) bool { return a.Addr() == ip }
		unlisted := func(r model.Remembered) bool { return at(r.Address) && !r.Listed }
		return slices.ContainsFunc(f.memory.Backends, unlisted) && !slices.ContainsFunc(c.seeds, at)
	}
	c.names, c.unresolved = resolve(ctx, f.seeds())
	for _, seed := range f.seeds() {
		c.seeds = append(c.seeds, c.addresses(seed)...)
	}

	var side sync.WaitGroup
	var extras []answer
	side.Go(func() { extras = probeAll(ctx, client.Dialer{Bypass: dialer.Bypass}, f.extraBackends()) })

	// An apiserver's own address may be an extra VIP too.
	named := f.knownBackends()
	known := slices.Concat(named, slices.DeleteFunc(slices.Clone(c.seeds), f.isVIP))
	if len(known) == 0 {
		known = c.seeds
	}
	answers := c.probeOurs(ctx, f, dialer, known)
	if i := slices.IndexFunc(answers, answer.passed); i >= 0 && dialer.Credentials != nil {
		c.api = askAPI(ctx, dialer, answers[i].address)
		news := slices.DeleteFunc(slices.Clone(c.api.listed), func(a netip.AddrPort) bool { return slices.Contains(known, a) })
		answers = append(answers, c.probeOurs(ctx, f, dialer, news)...)
	}

	slices.SortFunc(answers, func(a, b answer) int { return a.address.Compare(b.address) })
	for _, a := range answers {
		isBackend := slices.Contains(named, a.address) || slices.Contains(c.api.listed, a.address)
		if f.isVIP(a.address) && !isBackend || slices.Contains(c.api.service, a.address) || slices.Contains(f.service(), a.address) {
			c.fallbacks = append(c.fallbacks, a)
		} else {
			c.backends = append(c.backends, a)
		}
	}
	side.Wait()
	c.extras = extras
	return c
}

// dialer goes past our own hook, if there is one.
func (f *facts) dialer() client.Dialer {
	dialer := client.Dialer{Credentials: f.identity.credentials}
	if f.maps != nil {
		if path, err := routes.New(f.maps); err == nil { // pinsErr tells of the same
			dialer.Bypass = path.Bypass
		}
	}
	return dialer
}

func (f *facts) seeds() []config.Seed {
	seeds := slices.Clone(f.config.Seeds)
	for _, server := range []string{f.identity.server, f.identity.kubelet.server, f.identity.unit.server} {
		if seed, err := config.ParseSeed(server); err == nil && !slices.Contains(seeds, seed) {
			seeds = append(seeds, seed)
		}
	}
	return seeds
}

// addressOf returns an invalid address for a server that has a name.
func addressOf(server string) netip.AddrPort {
	seed, _ := config.ParseSeed(server) // what is no seed has no address
	return seedAddress(seed)
}

func seedAddress(seed config.Seed) netip.AddrPort {
	if seed.Host == "localhost" {
		seed.Host = "127.0.0.1"
	}
	ip, _ := netip.ParseAddr(seed.Host)
	return netip.AddrPortFrom(ip.Unmap(), seed.Port)
}

// addresses returns a seed's own, or those that its name resolves to.
func (c cluster) addresses(seed config.Seed) (addresses []netip.AddrPort) {
	if address := seedAddress(seed); address.IsValid() {
		return []netip.AddrPort{address}
	}
	for _, ip := range c.names[seed.Host] {
		addresses = append(addresses, netip.AddrPortFrom(ip.Unmap(), seed.Port))
	}
	return addresses
}

// answerOf reports false for an address that was not tried as a backend.
func (c cluster) answerOf(address netip.AddrPort) (answer, bool) {
	if i := slices.IndexFunc(c.backends, func(a answer) bool { return a.address == address }); i >= 0 {
		return c.backends[i], true
	}
	return answer{}, false
}

// unlisted reports whether an address is a seed that the cluster has never named
// as an apiserver. Most likely it is a load balancer.
func (f *facts) unlisted(address netip.AddrPort) bool {
	c := f.cluster
	return len(c.api.listed) > 0 && slices.Contains(c.seeds, address) && !slices.Contains(c.api.listed, address) &&
		!slices.ContainsFunc(f.memory.Backends, func(r model.Remembered) bool { return r.Address == address && r.Discovered })
}

// service returns the addresses of default/kubernetes, as far as they are known.
func (f *facts) service() []netip.AddrPort {
	addresses := slices.Concat(f.cluster.api.service, f.memory.Service)
	if f.identity.inPod && addressOf(f.identity.server).IsValid() {
		addresses = append(addresses, addressOf(f.identity.server))
	}
	for _, route := range f.routes {
		if route.Kind == model.ServiceVIP {
			addresses = append(addresses, route.VIP)
		}
	}
	return distinct(addresses)
}

func (f *facts) isVIP(address netip.AddrPort) bool {
	return slices.Contains(f.service(), address) || slices.Contains(f.config.Settings.VIPs(nil), address) ||
		slices.ContainsFunc(f.routes, func(r model.Route) bool { return r.VIP == address && r.Kind != model.AdoptedVIP })
}

// knownBackends returns those in the state file, the kernel and the agent.
func (f *facts) knownBackends() []netip.AddrPort {
	var known []netip.AddrPort
	for _, remembered := range f.memory.Backends {
		known = append(known, remembered.Address)
	}
	for _, route := range f.routes {
		if route.Pool == 0 {
			known = append(known, route.Node...)
		}
	}
	for _, b := range f.agentBackends() {
		// A Node's label or an old Lease earns an address no credentials.
		if slices.ContainsFunc(b.Sources, func(s model.Source) bool {
			return s == model.SourceState || s == model.SourceEndpoints || s == model.SourceSeed
		}) {
			known = append(known, b.Address)
		}
	}
	return known
}

func (f *facts) extraBackends() []netip.AddrPort {
	var extras []netip.AddrPort
	for _, route := range f.routes {
		if route.Pool != 0 {
			extras = append(extras, route.Node...)
		}
	}
	if f.agent != nil {
		for _, b := range f.agent.ExtraBackends {
			extras = append(extras, b.Address)
		}
	}
	return extras
}

func distinct(addresses []netip.AddrPort) []netip.AddrPort {
	return slices.Compact(slices.SortedFunc(slices.Values(addresses), netip.AddrPort.Compare))
}
