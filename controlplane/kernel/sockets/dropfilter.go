package sockets

import (
	"sync"

	"github.com/apivip/apivip/controlplane/model/problem"
	"github.com/apivip/apivip/maps"
)

// dropFilter keeps the server's segments from the sockets that it holds: see bpf/dropfilter.c.
// It is attached at its first use, because most nodes have nothing to cut. If that
// fails, a warning is raised, and each socket gets a RST instead of a FIN.
type dropFilter struct {
	maps.DropFilter
	node     Node
	once     sync.Once
	attached bool
}

func (f *dropFilter) attach() bool {
	f.once.Do(func() {
		var err error
		f.DropFilter, err = f.node.Maps.AttachDropFilter(f.node.Cgroup)
		f.attached = err == nil
		if f.node.Warn != nil {
			f.node.Warn(problem.DropFilter, err)
		}
	})
	return f.attached
}

// close must come after every other use.
func (f *dropFilter) close() {
	if f.attached {
		f.Close()
	}
}
