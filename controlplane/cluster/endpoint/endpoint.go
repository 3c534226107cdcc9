// Package endpoint looks at the addresses that the node's daemons dial for the apiserver:
// what answers there, and which backends those daemons would accept in its place.
package endpoint

import (
	"cmp"
	"context"
	"crypto/x509"
	"maps"
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/host/parallel"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
)

// unknownName is a server name that no load balancer has a routing rule for.
const unknownName = "apivip.invalid"

// Inspector checks the certificates at the targets and the backends. It is not safe for concurrent use.
type Inspector struct {
	Dialer client.Dialer
	// accepted keeps the last result for each backend, in case the backend stops answering.
	accepted map[model.Target]bool
	shown    map[model.Target]model.Showing
}

// Inspect returns an endpoint for each address. It makes TLS handshakes with the targets and
// with the backends that are in use, and sends no credentials. The result is settled only if
// all of them showed an apiserver's certificate. Otherwise another inspection may differ.
func (in *Inspector) Inspect(ctx context.Context, targets []model.Target, backends []model.Backend) (endpoints []model.Endpoint, settled bool) {
	chains := in.fetch(ctx, targets, backends)
	before, shownBefore := in.accepted, in.shown
	in.accepted, in.shown = map[model.Target]bool{}, map[model.Target]model.Showing{}
	settled = !slices.ContainsFunc(slices.Collect(maps.Values(chains)), func(c chain) bool { return c == nil })

	for _, target := range targets {
		shows := in.showing(target, backends, chains)
		e := model.Endpoint{Address: target.Address, Name: target.Name, Silent: shows == model.ShowsNothing, Shows: shows}
		in.shown[target] = cmp.Or(shows, shownBefore[target])
		// The balancer may have picked one bad server, so a change for the worse has to be seen twice.
		if shownBefore[target] == model.ShowsServer && shows != model.ShowsServer {
			e.Shows = model.ShowsNothing
		}
		settled = settled && shows == model.ShowsServer
		for _, b := range backends {
			at := model.Target{Address: b.Address, Trust: target.Trust}
			accepted, known := before[at]
			if shown := chains[hello{b.Address, target.Name}]; shown != nil && inUse(b) {
				accepted, known = in.verifies(shown, target.Trust), true
			}
			if !known {
				continue
			}
			in.accepted[at] = accepted
			if accepted {
				e.Valid = append(e.Valid, b.Address)
			} else {
				e.Invalid = append(e.Invalid, b.Address)
			}
		}
		endpoints = merge(endpoints, e)
	}
	return endpoints, settled
}

// Uninspected returns an endpoint for each address, with no results yet.
func Uninspected(targets []model.Target) (endpoints []model.Endpoint) {
	for _, target := range targets {
		endpoints = merge(endpoints, model.Endpoint{Address: target.Address, Name: target.Name})
	}
	return endpoints
}

// merge adds an endpoint. If two daemons dial the same address, a backend is valid only if both accept it.
func merge(endpoints []model.Endpoint, e model.Endpoint) []model.Endpoint {
	i := slices.IndexFunc(endpoints, func(other model.Endpoint) bool { return other.Address == e.Address })
	if i < 0 {
		return append(endpoints, e)
	}
	first := &endpoints[i]
	if len(e.Valid) < len(first.Valid) {
		first.Name = e.Name
	}
	first.Valid = slices.DeleteFunc(first.Valid, func(a netip.AddrPort) bool { return !slices.Contains(e.Valid, a) })
	first.Invalid = append(first.Invalid, e.Invalid...)
	first.Silent = first.Silent && e.Silent
	caution := []model.Showing{model.ShowsNothing, model.ShowsServer, model.ShowsByName, model.ShowsOther}
	first.Shows = caution[max(slices.Index(caution, first.Shows), slices.Index(caution, e.Shows))]
	return endpoints
}

func inUse(b model.Backend) bool { return b.State == model.Active || b.State == model.Draining }

// hello is a handshake that asks an address for a name.
type hello struct {
	address netip.AddrPort
	name    string
}

type chain []*x509.Certificate

func (in *Inspector) fetch(ctx context.Context, targets []model.Target, backends []model.Backend) map[hello]chain {
	var wanted []hello
	for _, target := range targets {
		wanted = append(wanted, hello{target.Address, target.Name}, hello{target.Address, unknownName})
		for _, b := range backends {
			if inUse(b) {
				wanted = append(wanted, hello{b.Address, target.Name})
			}
		}
	}
	return parallel.Map(wanted, func(h hello) chain {
		shown, err := in.Dialer.Chain(ctx, h.address, h.name)
		if err != nil { // a balancer may have picked a server that is gone
			shown, _ = in.Dialer.Chain(ctx, h.address, h.name)
		}
		return shown
	})
}

func (in *Inspector) showing(target model.Target, backends []model.Backend, chains map[hello]chain) model.Showing {
	ofAServer := func(shown chain) bool {
		return shown != nil && (in.verifies(shown, model.Trust{Name: client.ServerName}) || slices.ContainsFunc(backends, func(b model.Backend) bool {
			own := chains[hello{b.Address, target.Name}]
			return inUse(b) && own != nil && own[0].Equal(shown[0])
		}))
	}
	switch shown := chains[hello{target.Address, target.Name}]; {
	case shown == nil:
		return model.ShowsNothing
	case !ofAServer(shown):
		return model.ShowsOther
	case !ofAServer(chains[hello{target.Address, unknownName}]):
		return model.ShowsByName
	}
	return model.ShowsServer
}

func (in *Inspector) verifies(shown chain, trust model.Trust) bool {
	options := x509.VerifyOptions{DNSName: trust.Name, Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	options.Roots.AppendCertsFromPEM([]byte(cmp.Or(trust.CA, string(in.Dialer.Credentials.CA()))))
	for _, intermediate := range shown[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	_, err := shown[0].Verify(options)
	return err == nil
}
