package sockets

import (
	"net/netip"
	"slices"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/maps"
)

// Path is the way that a connection took.
type Path struct{ VIP, Backend netip.AddrPort }

// Target is the connections that reached a backend through a VIP.
type Target struct {
	Backend netip.AddrPort
	Spare   []netip.AddrPort // but for these VIPs: another pool may have the same backend

	rescuedFrom netip.AddrPort // if valid, only those

	// If valid, it is these commands' connections of that origin to this VIP, whatever their backends.
	vip      netip.AddrPort
	origin   origin
	commands []string
}

// has goes by the tag, as a rescued socket still believes in its first backend.
func (t Target) has(s *socket) bool {
	if t.vip.IsValid() {
		return s.origin == t.origin && s.tag.VIP == t.vip && model.IsOneOf(s.tag.Command, t.commands)
	}
	return (s.origin == steered || s.origin == early) && t.takes(s.path()) && (!t.rescuedFrom.IsValid() || s.remote == t.rescuedFrom)
}

func (t Target) hasFlow(f *maps.Flow) bool { return t.takes(Path{f.Dialled, f.Backend}) }

func (t Target) takes(path Path) bool {
	return path.Backend == t.Backend && !slices.Contains(t.Spare, path.VIP)
}
