package maps

import (
	"errors"
	"fmt"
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
	var (
		exits   = Exits{}
		backend bpf.ApivipEndpoint
		link    uint32
	)
	entries := f.raw.ApivipExits.Iterate()
	for entries.Next(&backend, &link) {
		exits[decodeEndpoint(backend)] = int(link)
	}
	if err := entries.Err(); err != nil {
		return nil, fmt.Errorf("read the exits: %w", err)
	}
	return exits, nil
}

// SetExits makes the kernel hold these and no others.
func (f *Flows) SetExits(exits Exits) error {
	before, err := f.Exits()
	for backend := range before {
		if exits[backend] == 0 {
			err = errors.Join(err, f.raw.ApivipExits.Delete(encodeEndpoint(backend)))
		}
	}
	for backend, link := range exits {
		if before[backend] != link {
			err = errors.Join(err, f.raw.ApivipExits.Put(encodeEndpoint(backend), uint32(link)))
		}
	}
	if err != nil {
		return fmt.Errorf("set the exits: %w", err)
	}
	return nil
}
