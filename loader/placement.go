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
	// Auto comes before any program on the root, by links on its children. What is
	// in no hooked child, as kubelet may be at boot, meets a backstop on the root.
	Auto       Placement = "auto"
	OnRoot     Placement = "root"
	OnChildren Placement = "children"
)

// Attach makes this build's programs run for the processes under a cgroup. Once
// they do, it takes ours off any other place. It returns the cgroups on which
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
		onRoot, onChildren = append([]hook{p.sockops()}, p.backstops()...), p.connects()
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
	// Where a child's hook is held exclusively, the backstop still runs.
	if err := place(onChildren, children...); err != nil && placement != Auto {
		return nil, err
	}
	for _, dir := range numbered(linksDir(p.dir), "") {
		err = errors.Join(err, removeUnwanted(dir, wanted[dir]))
	}
	return followed, errors.Join(err, DetachStrays(p.dir, root))
}

func removeUnwanted(dir string, wanted []hook) (err error) {
	entries, _ := os.ReadDir(dir) // one that has gone has none
	for _, entry := range entries {
		name, _, backstop := strings.Cut(entry.Name(), backstopMark)
		if name == bpf.PacketProgApivipRescue { // which stays beside it
			name = bpf.ApivipProgApivipSockops
		}
		if strings.HasPrefix(name, prefix) && !slices.ContainsFunc(wanted, func(h hook) bool { return h.name == name && h.backstop == backstop }) {
			err = errors.Join(err, removePin(filepath.Join(dir, entry.Name())))
		}
	}
	removeIfEmpty(dir)
	return err
}
