package packets

import (
	"errors"
	"slices"

	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/maps"
)

// coverage is the set of places at which the programs see packets.
type coverage struct {
	roles  map[int]loader.Role
	rescue bool
}

func (s coverage) has(flow *maps.Flow) bool {
	switch {
	case !flow.Rescued:
		return s.roles[flow.Link]&loader.FacesGuest != 0
	case flow.Link != 0:
		return s.roles[flow.Link]&loader.FacesPod != 0
	}
	return s.rescue
}

// covers reports whether the programs see every flow that they see with the other coverage.
func (s coverage) covers(other coverage) bool {
	for index, role := range other.roles {
		if role&^s.roles[index]&(loader.FacesGuest|loader.FacesPod) != 0 {
			return false
		}
	}
	return s.rescue || !other.rescue
}

// cover moves the programs, and cuts the flows that this leaves without them.
func (p *Path) cover(next coverage) error {
	if p.covered != nil && next.covers(*p.covered) { // as after most changes of a link
		p.covered = &next
		return p.packets.SetRoles(next.roles)
	}
	// Cut twice, because a client redials at once, while the programs are still attached.
	err := errors.Join(p.dropUncovered(next), p.packets.SetRoles(next.roles), p.dropUncovered(next))
	if p.covered = &next; err != nil {
		p.covered = nil
	}
	return err
}

func (p *Path) dropUncovered(s coverage) error {
	flows, err := p.packets.Flows().All()
	if flows = slices.DeleteFunc(flows, func(f maps.Flow) bool { return s.has(&f) }); len(flows) == 0 {
		return err
	}
	return errors.Join(p.Cut(flows), p.remove(flows))
}
