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
	Spare   []netip.AddrPort // VIPs to leave alone, because another pool may have the same backend
	// The early connections of these commands are included if their server is unknown, because
	// it may be this backend, unless they dialled one of the OtherServers.
	Commands     []string
	OtherServers []netip.AddrPort

	rescuedFrom netip.AddrPort // if valid, only sockets that were rescued from this backend

	// With no Backend, the target is the Commands' connections of this origin to these VIPs.
	vips   []netip.AddrPort
	origin origin
}

// EarlyTo is the connections that these commands made to a VIP before it was steered.
func EarlyTo(vip netip.AddrPort, commands []string) Target {
	return Target{vips: []netip.AddrPort{vip}, origin: early, Commands: commands}
}

// SteeredFrom is the connections of these commands that a VIP has steered.
func SteeredFrom(vip netip.AddrPort, commands []string) Target {
	return Target{vips: []netip.AddrPort{vip}, origin: steered, Commands: commands}
}

// has goes by the tag, because a rescued socket's peer address is still its first backend.
func (t Target) has(s *socket) bool {
	switch {
	case !t.Backend.IsValid():
		return s.origin == t.origin && slices.Contains(t.vips, s.tag.VIP) && model.IsOneOf(s.tag.Command, t.Commands)
	case s.origin == early && !s.tag.Backend.IsValid():
		return model.IsOneOf(s.tag.Command, t.Commands) && !slices.Contains(t.OtherServers, s.tag.VIP)
	}
	return (s.origin == steered || s.origin == early) && t.takes(s.path()) && (!t.rescuedFrom.IsValid() || s.Remote == t.rescuedFrom)
}

func (t Target) hasFlow(f *maps.Flow) bool {
	return t.takes(Path{f.Dialled, f.Backend})
}

func (t Target) takes(path Path) bool {
	return path.Backend == t.Backend && !slices.Contains(t.Spare, path.VIP)
}
