package loader

import (
	"errors"
	"os"
	"path/filepath"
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
	onRoot, onChildren := p.hooks(), []hook(nil)
	followed = []string{root}
	switch placement {
	case Auto:
		onRoot, onChildren = append([]hook{p.sockops()}, p.fallbacks()...), p.connects()
	case OnChildren:
		onRoot, onChildren, followed = nil, p.hooks(), children
	}
	if len(followed) == 0 {
		return nil, errors.New("the root cgroup has no child to attach to: use attach: auto")
	}

	wanted := map[string][]hook{} // by the directory of their pins
	place := func(hooks []hook, cgroups ...string) error {
		if len(hooks) == 0 {
			return nil
		}
		dirs, err := p.attachAll(hooks, cgroups)
		for _, dir := range dirs {
			wanted[dir] = hooks
		}
		return err
	}
	if err := place(onRoot, root); err != nil {
		return nil, err
	}
	childErr := place(onChildren, children...)
	if childErr != nil && placement != Auto {
		return nil, childErr
	}
	p.childErr = childErr
	for _, dir := range numbered(linksDir(p.dir), "") {
		err = errors.Join(err, removeUnwanted(dir, wanted[dir]))
	}
	return followed, errors.Join(err, DetachStrays(p.dir, root))
}

// ChildErr returns why the last Attach could not hook some child of the root cgroup. With
// Auto that does not fail Attach, because the fallback on the root still steers the child's
// dials. But another program on the root may now take those dials first.
func (p *Pins) ChildErr() error { return p.childErr }

func removeUnwanted(dir string, wanted []hook) (err error) {
	entries, _ := os.ReadDir(dir) // a missing directory has no entries
	for _, entry := range entries {
		name, _, fallback := strings.Cut(entry.Name(), fallbackMark)
		if name == bpf.PacketProgApivipRescue { // it stays wherever the sockops program does
			name = bpf.ApivipProgApivipSockops
		}
		if strings.HasPrefix(name, prefix) && !slices.ContainsFunc(wanted, func(h hook) bool { return h.name == name && h.fallback == fallback }) {
			err = errors.Join(err, removePin(filepath.Join(dir, entry.Name())))
		}
	}
	removeIfEmpty(dir)
	return err
}
