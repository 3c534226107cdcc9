package sockets

import (
	"sync"

	"github.com/apivip/apivip/controlplane/model/problem"
	"github.com/apivip/apivip/loader"
)

// dropFilter keeps the server's segments from the sockets that it holds: see bpf/dropfilter.c.
// It is attached at its first use, because most nodes have nothing to cut. If that
// fails, a warning is raised, and each socket gets a RST instead of a FIN.
type dropFilter struct {
	node     Node
	once     sync.Once
	attached *loader.DropFilter
}

func (f *dropFilter) attach() bool {
	f.once.Do(func() {
		attached, err := loader.AttachDropFilter(f.node.Maps, f.node.Cgroup)
		f.attached = attached
		if f.node.Warn != nil {
			f.node.Warn(problem.DropFilter, err)
		}
	})
	return f.attached != nil
}

// hold and release report whether they succeeded.
func (f *dropFilter) hold(cookie uint64) bool { return f.attach() && f.attached.Hold(cookie) == nil }

func (f *dropFilter) release(cookie uint64) bool { return f.attached.Release(cookie) == nil }

// close must come after every other use.
func (f *dropFilter) close() {
	if f.attached != nil {
		f.attached.Close()
	}
}
