package maps

import (
	"fmt"
	"net/netip"

	"github.com/cilium/ebpf"

	"github.com/apivip/apivip/bpf"
)

// HushProgram loads an ingress filter that lets nothing but SYNs and RSTs reach
// the sockets that are tagged with this backend.
func (m *Maps) HushProgram(backend netip.AddrPort) (*ebpf.Program, error) {
	var programs bpf.HushPrograms
	spec, err := bpf.LoadHush()
	if err == nil {
		err = spec.Variables[bpf.HushVarHushed].Set(encodeEndpoint(backend))
	}
	if err == nil {
		err = spec.LoadAndAssign(&programs, &ebpf.CollectionOptions{
			MapReplacements: map[string]*ebpf.Map{bpf.HushMapApivipTags: m.raw.ApivipTags},
		})
	}
	if err != nil {
		return nil, fmt.Errorf("load the filter for %s: %w", backend, err)
	}
	return programs.ApivipHush, nil
}
