// Package packet keeps the packet path on the right interfaces, and its table of
// flows clean. It works on the calling thread's network namespace.
package packet

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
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
	// Cut resets flows that can no longer be translated. Else they would hang.
	Cut func([]maps.Flow) error

	packets    *loader.Packets     // nil while nothing is pinned
	appeared   map[int]time.Time   // each link; nil before the first look
	waiting    bool                // for a link to be old enough
	unresolved map[netip.Addr]bool // at the last Collect
}

// Apply makes the kernel do as wanted, on the interfaces that are there now and
// for the backends that the VIPs have now. The cgroups are those of the socket
// hooks. It does what it can, and says what it could not.
func (p *Path) Apply(wanted model.PacketPath, cgroups []string) error {
	if err := p.open(wanted.Used()); p.packets == nil {
		return err
	}
	links, err := netlink.LinkList()
	for tries := 1; errors.Is(err, netlink.ErrDumpInterrupted) && tries < 5; tries++ {
		links, err = netlink.LinkList()
	}
	if err != nil { // and half a list would take roles away
		return fmt.Errorf("list the interfaces: %w", err)
	}

	var exits maps.Exits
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

	// A rescue starts only where there is an exit, so those go first and come last.
	if !wanted.Rescue {
		errs = append(errs, p.packets.Flows().SetExits(nil), p.packets.Rescue())
	}
	// Twice, as a client that is cut dials again at once, while the programs are still there.
	errs = append(errs, p.dropUnserved(roles, wanted.Rescue), p.packets.Wire(roles), p.dropUnserved(roles, wanted.Rescue))
	if !wanted.Used() {
		return errors.Join(append(errs, p.packets.Remove(), p.Close())...)
	}
	errs = append(errs, p.packets.Flows().SetExits(exits))
	if len(cgroups) > 0 {
		errs = append(errs, p.packets.Rescue(cgroups...))
	}
	return errors.Join(errs...)
}

// open adopts what is pinned, and makes it if asked to.
func (p *Path) open(create bool) (err error) {
	if p.packets == nil && (create || p.Pins.HasPackets()) {
		p.packets, err = p.Pins.OpenPackets()
	}
	return err
}

// served reports whether a flow's packets will still meet the programs.
func served(flow *maps.Flow, roles map[int]loader.Role, rescue bool) bool {
	switch {
	case !flow.Rescued:
		return roles[flow.Link]&loader.FacesGuest != 0
	case flow.Link != 0:
		return roles[flow.Link]&loader.FacesPod != 0
	}
	return rescue
}

func (p *Path) dropUnserved(roles map[int]loader.Role, rescue bool) error {
	flows, err := p.packets.Flows().All()
	if flows = slices.DeleteFunc(flows, func(f maps.Flow) bool { return served(&f, roles, rescue) }); len(flows) == 0 {
		return err
	}
	return errors.Join(p.Cut(flows), p.remove(flows))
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
	defer func() { p.packets = nil }()
	return p.packets.Close()
}
