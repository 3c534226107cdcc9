package agent

import (
	"context"
	"sync"

	"github.com/apivip/apivip/controlplane/host/state"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// saver writes the core's memory to disk.
type saver struct {
	dir  string
	warn model.Warner

	mu     sync.Mutex // guards what follows
	store  *state.Store
	latest model.Memory // the last that it tried to write
}

func (s *saver) save(ctx context.Context, memory model.Memory) model.Saved {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx.Err() != nil { // flush may have written a newer memory already
		return model.Saved{Failed: true}
	}
	return model.Saved{Failed: s.write(memory) != nil}
}

// flush writes what a stopping agent has not saved yet.
func (s *saver) flush(memory model.Memory) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !memory.Equal(s.latest) {
		_ = s.write(memory) // which has warned of its error
	}
}

func (s *saver) write(memory model.Memory) error {
	s.latest = memory
	err := s.store.Save(memory)
	s.warn(problem.StateUnwritable.About(s.dir), err)
	return err
}
