package model

// PacketPath says which work is done packet by packet. The zero value turns all of it off.
type PacketPath struct {
	Interfaces []string // patterns for the names of the interfaces that face guests
	XDP        bool
	Rescue     bool
}

// Used reports whether any of it is on.
func (p PacketPath) Used() bool { return len(p.Interfaces) > 0 || p.Rescue }

// ApplyPackets brings the packet path up to date with the config, the interfaces and the routes. PacketsTended answers it.
type ApplyPackets struct{}

// CollectFlows takes ended flows out of the packet path's table. PacketsTended answers it.
type CollectFlows struct{}

// PacketsTended gives the state of the packet path. A CheckHooks that has attached the hooks sends one too.
type PacketsTended struct {
	On       bool
	Failed   bool // the last attempt to apply it failed
	Outdated bool // it has to be applied again
}

// WatchLinks sends LinksChanged whenever a network interface changes.
type WatchLinks struct{}

// LinksChanged comes from WatchLinks.
type LinksChanged struct{}
