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

	// If valid, it is these commands' early connections to that VIP, whatever their backends.
	earlyTo  netip.AddrPort
	commands []string
}

// has goes by the tag, as a rescued socket still believes in its first backend.
func (t Target) has(s *socket) bool {
	if t.earlyTo.IsValid() {
		return s.origin == early && s.remote == t.earlyTo && model.IsOneOf(s.tag.Command, t.commands)
	}
	return (s.origin == steered || s.origin == early) && t.takes(s.path()) && (!t.rescuedFrom.IsValid() || s.remote == t.rescuedFrom)
}

func (t Target) hasFlow(f *maps.Flow) bool { return t.takes(Path{f.Dialled, f.Backend}) }

func (t Target) takes(path Path) bool {
	return path.Backend == t.Backend && !slices.Contains(t.Spare, path.VIP)
}
