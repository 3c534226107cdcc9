package kernel_test

import (
	"testing"

	"github.com/cilium/ebpf"

	"github.com/apivip/apivip/bpf"
)

// CI runs this on Linux 6.1 too, whose verifier is the oldest that apivip supports.
// The list has each object that package bpf generates.
func TestTheVerifierAcceptsEveryProgram(t *testing.T) {
	for name, read := range map[string]func() (*ebpf.CollectionSpec, error){
		"apivip":     bpf.LoadApivip,
		"dropfilter": bpf.LoadDropFilter,
		"packet":     bpf.LoadPacket,
		"sequence":   bpf.LoadSequence,
	} {
		t.Run(name, func(t *testing.T) {
			spec, err := read()
			if err != nil {
				t.Fatal(err)
			}
			for _, m := range spec.Maps {
				m.Pinning = ebpf.PinNone
			}
			loaded, err := ebpf.NewCollection(spec)
			if err != nil {
				t.Fatalf("%+v", err) // with the verifier's whole log
			}
			defer loaded.Close()
			if len(loaded.Programs) == 0 {
				t.Fatal("the object has no program")
			}
		})
	}
}
