package maps

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"

	"github.com/apivip/apivip/bpf"
)

// Signature is the urgent pointer of the agent's segments. No others reach a held socket.
const Signature uint16 = 0xa91f

// DropFilter is an ingress filter that drops all other segments to the sockets that it holds.
type DropFilter struct {
	Program *ebpf.Program
	held    *ebpf.Map
}

// LoadDropFilter returns a filter that holds no socket yet.
func (m *Maps) LoadDropFilter() (*DropFilter, error) {
	var objects struct {
		bpf.DropFilterPrograms
		Held *ebpf.Map `ebpf:"apivip_held"`
	}
	spec, err := bpf.LoadDropFilter()
	if err == nil {
		err = spec.Variables[bpf.DropFilterVarSignature].Set(Signature)
	}
	if err == nil {
		err = spec.LoadAndAssign(&objects, &ebpf.CollectionOptions{MapReplacements: map[string]*ebpf.Map{
			bpf.DropFilterMapApivipTags:   m.raw.ApivipTags,
			bpf.DropFilterMapApivipRotors: m.raw.ApivipRotors,
		}})
	}
	if err != nil {
		return nil, fmt.Errorf("load the drop filter: %w", err)
	}
	return &DropFilter{objects.ApivipHush, objects.Held}, nil
}

// Hold starts to drop the segments for the socket with this cookie.
func (f *DropFilter) Hold(cookie uint64) error { return f.held.Put(cookie, true) }

// Release undoes Hold.
func (f *DropFilter) Release(cookie uint64) error { return f.held.Delete(cookie) }

// Close unloads the filter, once it is detached too.
func (f *DropFilter) Close() error { return errors.Join(f.Program.Close(), f.held.Close()) }
