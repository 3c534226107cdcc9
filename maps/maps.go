// Package maps gives typed access to the kernel maps. It is the only Go code
// that knows how they are laid out.
package maps

import (
	"errors"
	"fmt"
	"net/netip"
	"sync"

	"github.com/cilium/ebpf"

	"github.com/apivip/apivip/bpf"
)

// Layout is the version of the maps' layout, and part of their pinned path.
// To change a released map or its structs, raise it and give that map a new name, because
// layouts share the maps that have the same name. Adding a map needs neither step.
const Layout = 2

// Limits that the layout sets.
const (
	MaxBackends = len(bpf.ApivipVip{}.Slots)
	MaxVIPs     = 16
)

// Maps is one node's set of maps. It is safe for concurrent use.
type Maps struct {
	raw bpf.ApivipMaps
	// closing lets Bypass run during Close: net/http's dials outlive their
	// requests, and nobody can wait for them.
	closing sync.RWMutex
}

// New takes ownership of loaded maps.
func New(raw bpf.ApivipMaps) *Maps { return &Maps{raw: raw} }

// Close gives up the descriptors. Pinned maps stay as they are.
func (m *Maps) Close() error {
	m.closing.Lock()
	defer m.closing.Unlock()
	return m.raw.Close()
}

// only is the key of a map with a single entry.
const only = uint32(0)

func encodeEndpoint(a netip.AddrPort) bpf.ApivipEndpoint {
	return bpf.ApivipEndpoint{Addr: a.Addr().As16(), Port: a.Port()}
}

func decodeEndpoint(e bpf.ApivipEndpoint) netip.AddrPort {
	if e.Port == 0 {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(netip.AddrFrom16(e.Addr).Unmap(), e.Port)
}

func unlessMissing(err error) error {
	if errors.Is(err, ebpf.ErrKeyNotExist) {
		return nil
	}
	return err
}

// wrap says what failed, and returns nil if nothing did.
func wrap(what string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", what, err)
}
