package sockets

import (
	"sync"

	"github.com/apivip/apivip/loader"
)

// filter keeps the server's segments from the sockets that it holds: see bpf/hush.c.
// It is attached at its first use, as most nodes have nothing to cut. If that
// fails it holds none, and each socket gets a RST.
type filter struct {
	node Node
	once sync.Once
	hush *loader.Hush
}

func (f *filter) attach() bool {
	f.once.Do(func() { f.hush, _ = loader.AttachHush(f.node.Maps, f.node.Cgroup) })
	return f.hush != nil
}

func (f *filter) hold(s *socket) { s.held = f.attach() && f.hush.Hold(s.cookie()) == nil }

func (f *filter) release(s *socket) {
	if s.held {
		s.held = f.hush.Release(s.cookie()) != nil
	}
}

// close must come after every other use.
func (f *filter) close() {
	if f.hush != nil {
		f.hush.Close()
	}
}
