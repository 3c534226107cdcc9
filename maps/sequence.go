package maps

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"

	"github.com/apivip/apivip/bpf"
)

// SequenceReader is an ingress filter that reads the sequence numbers of sockets with no tag.
type SequenceReader struct {
	Program  *ebpf.Program `ebpf:"apivip_sequence"`
	Readings *ebpf.Map     `ebpf:"apivip_readings"`
}

// Reading is what it has found of one.
type Reading struct {
	SendBase, ReceiveBase uint32 // as in a Tag
	OwnNetfilter          bool   // if it is a pod's, that pod is not plain
	Multipath             bool
}

// LoadSequenceReader returns one that reads no socket yet.
func (m *Maps) LoadSequenceReader() (*SequenceReader, error) {
	var reader SequenceReader
	spec, err := bpf.LoadSequence()
	if err == nil {
		err = spec.Variables[bpf.SequenceVarSignature].Set(Signature)
	}
	if err == nil {
		err = spec.LoadAndAssign(&reader, &ebpf.CollectionOptions{
			MapReplacements: map[string]*ebpf.Map{bpf.SequenceMapApivipBaseline: m.raw.ApivipBaseline},
		})
	}
	if err != nil {
		return nil, fmt.Errorf("load the reader of sequence numbers: %w", err)
	}
	return &reader, nil
}

// Ask has it read a socket whenever that gets a RST with the signature and the number zero.
func (r *SequenceReader) Ask(cookie uint64) error {
	return r.Readings.Put(cookie, bpf.SequenceReading{})
}

// Answer is false until two readings have agreed.
func (r *SequenceReader) Answer(cookie uint64) (Reading, bool) {
	var raw bpf.SequenceReading
	err := r.Readings.Lookup(cookie, &raw)
	return Reading{raw.SendBase, raw.ReceiveBase, raw.OwnNetfilter, raw.Multipath}, err == nil && raw.Confirmed
}

// Close unloads it, once it is detached too.
func (r *SequenceReader) Close() error { return errors.Join(r.Program.Close(), r.Readings.Close()) }
