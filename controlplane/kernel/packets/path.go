// Package packets keeps the packet path on the right interfaces, and its table of
// flows clean. It works on the calling thread's network namespace.
package packets

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/maps"
)

// Path is a node's packet path. It loads nothing until a feature is on. It is for
// one goroutine at a time.
type Path struct {
	Pins *loader.Pins
	// Cut resets flows that can no longer be translated. Otherwise they would hang.
	Cut func([]maps.Flow) error

	packets    *loader.Packets     // nil while nothing is pinned
	appeared   map[int]time.Time   // when each link was first seen; nil before the first Apply
	waiting    bool                // for a link to be old enough
	unresolved map[netip.Addr]bool // at the last Collect
	routed     map[netip.Addr]int  // the link to each backend at the last Apply, or zero
	covered    *coverage           // includes every flow in the table; nil if that is not known
	settled    bool                // the last Apply found out which interfaces need programs
}

// Apply makes the kernel do as wanted, on the interfaces that are there now and
// for the backends that the VIPs have now. The cgroups are those of the socket
// hooks. It does what it can, and says what it could not.
func (p *Path) Apply(wanted model.PacketPath, cgroups []string) error {
	p.settled = !wanted.Used()
	if err := p.open(wanted.Used()); p.packets == nil {
		return err
	}
	links, err := netlink.LinkList()
	for tries := 1; errors.Is(err, netlink.ErrDumpInterrupted) && tries < 5; tries++ {
		links, err = netlink.LinkList()
	}
	if err != nil { // an incomplete list would take roles away
		return fmt.Errorf("list the interfaces: %w", err)
	}

	var exits maps.Exits
	p.routed = map[netip.Addr]int{}
	if wanted.Rescue {
		if exits, err = p.findExits(links); exits == nil {
			return err
		}
	} else {
		cgroups = nil
	}
	roles, rolesErr := assignRoles(wanted, links, exits)
	p.spareNewPods(links, roles)
	errs := []error{err, rolesErr}

	// A rescue starts only where there is an exit, so exits are removed first and added last.
	if !wanted.Rescue {
		errs = append(errs, p.packets.Flows().SetExits(nil), p.packets.Rescue())
	}
	errs = append(errs, p.cover(coverage{roles, wanted.Rescue}))
	p.settled = true
	if !wanted.Used() {
		return errors.Join(append(errs, p.packets.Remove(), p.Close())...)
	}
	errs = append(errs, p.packets.Flows().SetExits(exits))
	if len(cgroups) > 0 {
		errs = append(errs, p.packets.Rescue(cgroups...))
	}
	return errors.Join(errs...)
}

// Unserved reports whether the last Apply may have left an interface without the
// programs that it should have. Another layout's programs must then stay on it.
func (p *Path) Unserved(index int) bool { return !p.settled || p.On() && p.packets.Lacks(index) }

// On reports whether there are flows to Collect, as the last call found.
func (p *Path) On() bool { return p.packets != nil }

// Outdated reports whether Apply has work that no change of a link will announce.
func (p *Path) Outdated() bool { return p.On() && (p.waiting || p.routesMoved()) }

// open opens the pinned maps, and creates them if asked to.
func (p *Path) open(create bool) (err error) {
	if p.packets == nil && (create || p.Pins.HasPackets()) {
		p.packets, err = p.Pins.OpenPackets()
	}
	return err
}

func (p *Path) remove(flows []maps.Flow) error {
	var errs []error
	for i := range flows {
		errs = append(errs, p.packets.Flows().Remove(&flows[i]))
	}
	return errors.Join(errs...)
}

// Close gives up the descriptors. Traffic goes on as it is.
func (p *Path) Close() error {
	if p.packets == nil {
		return nil
	}
	defer func() { p.packets, p.covered = nil, nil }()
	return p.packets.Close()
}
