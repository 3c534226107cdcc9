package model

// PacketPath is what is to be done packet by packet. The zero value is nothing.
type PacketPath struct {
	Interfaces []string // patterns for the names of those that face guests
	XDP        bool
	Rescue     bool
}

// Used reports whether any of it is on.
func (p PacketPath) Used() bool { return len(p.Interfaces) > 0 || p.Rescue }
