package decide

import (
	"slices"

	"github.com/apivip/apivip/controlplane/decide/requests"
	"github.com/apivip/apivip/controlplane/model"
)

// server is one apiserver. Its backends are the addresses at which it may be reached. A drain or a report holds for
// all of its addresses. A probe's result holds for only one, as each network can fail by itself.
type server struct {
	// name is the name of its Node. A server with no name has a single address, whose owner is not known.
	name     string
	drain    drain
	report   report
	requests requests.Samples
}

func (s *server) has(b *backend) bool { return b.server == s }

// backendsOf returns a server's addresses.
func (k *known) backendsOf(s *server) []*backend { return k.where(s.has) }

// elsewhere returns the backends of all other servers. Only they can be a
// witness against this server, or take its place.
func (k *known) elsewhere(s *server) []*backend {
	return k.where(func(b *backend) bool { return !s.has(b) })
}

func (k *known) servers() (servers []*server) {
	for _, b := range k.backends {
		if !slices.Contains(servers, b.server) {
			servers = append(servers, b.server)
		}
	}
	return servers
}

// anyOf returns one address of the server with that name, or nil.
func (k *known) anyOf(name string) *backend {
	if i := slices.IndexFunc(k.backends, func(b *backend) bool { return b.server.name == name }); i >= 0 {
		return k.backends[i]
	}
	return nil
}

// assign gives an address to the server with that name. An empty name changes nothing.
func (p *pool) assign(b *backend, name string) {
	if name == "" || name == b.server.name {
		return
	}
	switch other := p.anyOf(name); {
	case other != nil:
		b.join(other)
	case b.server.name == "":
		b.server.name = name
	default:
		b.server = &server{name: name}
	}
}

// isSeededServer reports whether the operator has named a server that the cluster cannot name.
func (p *pool) isSeededServer(b *backend) bool {
	return p.seedsAreServers && b.namedBy(model.SourceSeed) && !b.listed()
}

// mayBeBalancer reports whether an address may lead to any server, so that no drain or report could cover
// it. Each apiserver advertises one address. An address with no known owner is therefore a server of its
// own, unless some working server has advertised none of its own addresses.
func (p *pool) mayBeBalancer(b *backend) bool {
	if p.isSeededServer(b) {
		return false
	}
	if !b.origin.discovered || p.seedsAreServers && b.server.name == "" {
		return true
	}
	return b.server.name == "" && !p.id.Extra() && p.some(func(o *backend) bool {
		return o.server.name != "" && o.origin.discovered && o.healthy() && o.served() && !slices.ContainsFunc(p.backendsOf(o.server), (*backend).listed)
	})
}

// preferred returns the address at which this node should reach a backend's server, in the same family.
// That is a working address, and a listed one if possible. It is nil if none works.
func (p *pool) preferred(b *backend) *backend {
	working := p.where(func(o *backend) bool {
		return b.server.has(o) && o.ipv4() == b.ipv4() && o.healthy() && o.served() && o.origin.discovered
	})
	if len(working) == 0 {
		return nil
	}
	return working[max(0, slices.IndexFunc(working, (*backend).listed))]
}
