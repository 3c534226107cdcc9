package maps

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"

	"github.com/apivip/apivip/bpf"
)

// HushSignature is the urgent pointer of the segments that may reach a held socket.
const HushSignature uint16 = 0xa91f

// Hush is an ingress filter that drops all other segments to the sockets that it holds.
type Hush struct {
	Program *ebpf.Program
	held    *ebpf.Map
}

// LoadHush returns a filter that holds no socket yet.
func (m *Maps) LoadHush() (*Hush, error) {
	var objects struct {
		bpf.HushPrograms
		Held *ebpf.Map `ebpf:"apivip_held"`
	}
	spec, err := bpf.LoadHush()
	if err == nil {
		err = spec.Variables[bpf.HushVarSignature].Set(HushSignature)
	}
	if err == nil {
		err = spec.LoadAndAssign(&objects, &ebpf.CollectionOptions{MapReplacements: map[string]*ebpf.Map{
			bpf.HushMapApivipTags:   m.raw.ApivipTags,
			bpf.HushMapApivipRotors: m.raw.ApivipRotors,
		}})
	}
	if err != nil {
		return nil, fmt.Errorf("load the drop filter: %w", err)
	}
	return &Hush{objects.ApivipHush, objects.Held}, nil
}

// Hold takes the cookie of a socket that came through a VIP.
func (h *Hush) Hold(cookie uint64) error { return h.held.Put(cookie, true) }

// Release undoes Hold.
func (h *Hush) Release(cookie uint64) error { return h.held.Delete(cookie) }

// Close unloads the filter, once it is detached too.
func (h *Hush) Close() error { return errors.Join(h.Program.Close(), h.held.Close()) }
