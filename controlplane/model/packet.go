package model

// PacketPath says which work is done packet by packet. The zero value turns all of it off.
type PacketPath struct {
	Interfaces []string // patterns for the names of the interfaces that face guests
	XDP        bool
	Rescue     bool
}

// Used reports whether any of it is on.
func (p PacketPath) Used() bool { return len(p.Interfaces) > 0 || p.Rescue }
