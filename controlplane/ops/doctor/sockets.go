package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/kernel/sockets"
)

// connections is how the node's processes reach the apiserver.
type connections struct {
	direct       []sockets.Direct
	err          error
	kubeProxyVIP netip.AddrPort // the one that kube-proxy is connected through, if any
}

func surveySockets(ctx context.Context, f *facts) connections {
	node := sockets.Node{Maps: f.maps, Cgroup: f.hooks.cgroup}
	var backends []netip.AddrPort
	for _, a := range f.cluster.backends {
		backends = append(backends, a.address)
	}
	s, err := within(ctx, stepLimit, func(context.Context) (s connections, err error) {
		census, err := node.Census(backends...)
		s.direct = census.Direct()
		users := census.Users(func(netip.AddrPort) bool { return true })
		if i := slices.IndexFunc(users, func(u sockets.User) bool { return u.Command == "kube-proxy" }); i >= 0 {
			s.kubeProxyVIP = users[i].VIP
		}
		return s, err
	})
	s.err = err
	return s
}

func checkBypass(f *facts, r *checkResult) {
	switch {
	case f.kernel.unprivileged():
		r.skip(needsRoot)
		return
	case f.pinsErr != nil:
		r.skip("without apivip's BPF maps, a connection through a VIP looks like any other")
		return
	case len(f.cluster.backends) == 0:
		r.skip("no backend is known")
		return
	}
	for _, d := range f.sockets.direct {
		process := fmt.Sprintf("%s[%d]", d.Command, d.PID)
		message := "%s has %s straight to %s, and will not be moved if that fails"
		if f.unlisted(d.Backend) {
			message = "%s has %s to %s, which the API does not list. If that is a load balancer, this process still depends on it"
		}
		r.find(Warning, bypassing, process+" "+d.Backend.String(),
			fmt.Sprintf(message, process, count(d.Sockets, "connection"), f.describe(d.Backend)), f.bypassRemedy(d.Command))
	}
	switch err := errors.Join(f.sockets.err, f.processes.err); {
	case err != nil:
		r.skip("%v", err)
	case len(f.sockets.direct) > 0:
		r.say("not every connection to an apiserver is through a VIP")
	default:
		r.say("no process is connected straight to another machine's apiserver")
	}
}

func (f *facts) bypassRemedy(command string) string {
	file := "FILE"
	if k := f.identity.kubelet; command == "kubelet" && k.path != "" {
		file = k.path
	}
	remedy := fmt.Sprintf("point its kubeconfig at the VIP with `apivip kubeconfig %s`, and restart it", file)
	if command == "kube-proxy" { // a new node's agent may need it to find the API
		remedy = "set seeds in apivip's config first. Then, in the ConfigMap kube-system/kube-proxy, set server to the loopback VIP " +
			"and tls-server-name to kubernetes, and restart kube-proxy"
	}
	if !f.hasVIPs() {
		return "once apivip runs here, " + remedy
	}
	return remedy
}
