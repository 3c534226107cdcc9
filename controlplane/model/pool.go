package model

import (
	"fmt"
	"net/netip"
)

// Pool names a set of backends that has its own health, last-known-good and
// evictions. The zero Pool is the apiservers.
type Pool struct {
	// Service is NAMESPACE/NAME for a Service's endpoints, and empty for another
	// port on the apiservers' machines.
	Service string `json:"service,omitempty"`
	// Port is that other port. For a Service with several ports, it says which to use.
	Port uint16 `json:"port"`
	// TCP says that a backend is healthy if it takes a connection.
	TCP bool `json:"tcp,omitempty"`
}

// Extra reports whether the pool is any but the apiservers.
func (p Pool) Extra() bool { return p != Pool{} }

func (p Pool) String() string {
	switch {
	case p.Service != "":
		return "the Service " + p.Service
	case p.Extra():
		return fmt.Sprintf("port %d of the control plane", p.Port)
	}
	return "the apiserver"
}

// PooledVIP is an extra VIP that does not lead to the apiserver.
type PooledVIP struct {
	Address netip.AddrPort
	Pool    Pool
}
