package maps

import (
	"net/netip"

	"github.com/apivip/apivip/bpf"
)

// MaxExits is how many backends can have an exit.
const MaxExits = 2 * MaxVIPs * MaxBackends

// Exits gives the index of the interface that leads to each backend. A connect
// is rescued only from and to a backend that has one.
type Exits map[netip.AddrPort]int

// Exits returns the exits that the kernel holds.
func (f *Flows) Exits() (Exits, error) {
	exits := Exits{}
	err := eachEntry(f.raw.ApivipExits, func(backend bpf.ApivipEndpoint, link *uint32) { exits[decodeEndpoint(backend)] = int(*link) })
	return exits, wrap("read the exits", err)
}

// SetExits makes the kernel hold these and no others.
func (f *Flows) SetExits(exits Exits) error {
	wanted := map[bpf.ApivipEndpoint]uint32{}
	for backend, link := range exits {
		wanted[encodeEndpoint(backend)] = uint32(link)
	}
	return wrap("set the exits", setEntries(f.raw.ApivipExits, wanted))
}
