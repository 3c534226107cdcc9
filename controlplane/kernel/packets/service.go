package packets

import (
	"errors"
	"slices"

	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/maps"
)

// service is where the programs meet packets.
type service struct {
	roles  map[int]loader.Role
	rescue bool
}

func (s service) has(flow *maps.Flow) bool {
	switch {
	case !flow.Rescued:
		return s.roles[flow.Link]&loader.FacesGuest != 0
	case flow.Link != 0:
		return s.roles[flow.Link]&loader.FacesPod != 0
	}
	return s.rescue
}

// covers reports whether s has every flow that the other has.
func (s service) covers(other service) bool {
	for index, role := range other.roles {
		if role&^s.roles[index]&(loader.FacesGuest|loader.FacesPod) != 0 {
			return false
		}
	}
	return s.rescue || !other.rescue
}

// serve moves the programs, and cuts the flows that this leaves without them.
func (p *Path) serve(next service) error {
	if p.serving != nil && next.covers(*p.serving) { // as after most changes of a link
		p.serving = &next
		return p.packets.Wire(next.roles)
	}
	// Twice, as a client that is cut dials again at once, while the programs are still there.
	err := errors.Join(p.dropUnserved(next), p.packets.Wire(next.roles), p.dropUnserved(next))
	if p.serving = &next; err != nil {
		p.serving = nil
	}
	return err
}

func (p *Path) dropUnserved(s service) error {
	flows, err := p.packets.Flows().All()
	if flows = slices.DeleteFunc(flows, func(f maps.Flow) bool { return s.has(&f) }); len(flows) == 0 {
		return err
	}
	return errors.Join(p.Cut(flows), p.remove(flows))
}
