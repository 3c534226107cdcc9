package loader

import (
	"errors"
	"slices"
	"strings"

	"github.com/apivip/apivip/bpf"
)

// Placement says on which cgroups the programs sit. Those on a cgroup run before
// those on its parent, and the first that rewrites an address gets the dial.
type Placement string

// The placements.
const (
	// Auto links to the root's children, and so runs before any program on the root. A
	// fallback on the root serves processes that are in no hooked child, as kubelet may be at boot.
	Auto       Placement = "auto"
	OnRoot     Placement = "root"
	OnChildren Placement = "children"
)

// Attach makes this build's programs run for the processes under a cgroup. It then
// detaches our programs from every other cgroup. It returns the cgroups on which
// sockets are followed.
func (p *Pins) Attach(root string, placement Placement) (followed []string, err error) {
	if err := p.measure(root); err != nil {
		return nil, err
	}
	children, err := Children(root)
	if err != nil {
		return nil, err
	}
	onRoot, onChildren := socketHooks, []hook(nil)
	followed = []string{root}
	switch placement {
	case Auto:
		onRoot, onChildren = slices.Concat(sockops, fallbacks), connects
	case OnChildren:
		onRoot, onChildren, followed = nil, socketHooks, children
	}
	if len(followed) == 0 {
		return nil, errors.New("the root cgroup has no child to attach to: use attach: auto")
	}

	wanted := map[string][]hook{} // by the directory of their pins
	place := func(hooks []hook, cgroups ...string) error {
		if len(hooks) == 0 {
			return nil
		}
		dirs, err := p.attachAll(hooks, p.programs.Programs, cgroups)
		for _, dir := range dirs {
			wanted[dir] = hooks
		}
		return err
	}
	_, p.egressErr = p.attachAll(egress, p.programs.Programs, followed)
	if err := place(onRoot, root); err != nil {
		return nil, err
	}
	childErr := place(onChildren, children...)
	if childErr != nil && placement != Auto {
		return nil, childErr
	}
	p.childErr = childErr
	for _, dir := range numbered(linksDir(p.dir), "") {
		err = errors.Join(err, removePinsExcept(dir, func(name string) bool { return isPinOf(wanted[dir], name) }))
	}
	return followed, errors.Join(err, DetachStrays(p.dir, root))
}

// ChildErr returns why the last Attach could not hook some child of the root cgroup. With
// Auto that does not fail Attach, because the fallback on the root still steers the child's
// dials. But another program on the root may now take those dials first.
func (p *Pins) ChildErr() error { return p.childErr }

// EgressErr returns why the last Attach could not place the program that finds streams and waits. Steering works without it.
func (p *Pins) EgressErr() error { return p.egressErr }

// isPinOf reports whether a pin with this name belongs to one of the hooks.
func isPinOf(hooks []hook, pin string) bool {
	name, _, fallback := strings.Cut(pin, fallbackMark)
	if name == bpf.PacketProgApivipRescue || name == bpf.ApivipProgApivipEgress { // these stay wherever the sockops program does
		name = bpf.ApivipProgApivipSockops
	}
	return slices.ContainsFunc(hooks, func(h hook) bool { return h.name == name && h.fallback == fallback })
}
