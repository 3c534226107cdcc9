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

// Container describes where the process that owns a socket runs. The zero value is the node itself.
type Container struct {
	Depth   int    // how many PID namespaces it is below the node's
	Network uint64 // the inode of the network namespace of the container's first process
}

// Reading is what the reader has found out about a socket.
type Reading struct {
	SendBase, ReceiveBase uint32 // as in a Tag
	// PodOutcome is Steered if the socket's pod is plain, and otherwise the reason why it is not.
	PodOutcome Outcome
	Multipath  bool
}

// LoadSequenceReader returns a reader that reads no socket yet.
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

// Ask makes the reader read a socket whenever the socket receives a RST that has the
// signature and the sequence number zero.
func (r *SequenceReader) Ask(cookie uint64, owner Container) error {
	var raw bpf.SequenceReading
	raw.Container.Depth, raw.Container.Netns = int32(owner.Depth), uint32(owner.Network)
	return r.Readings.Put(cookie, raw)
}

// Answer returns false until two readings have agreed.
func (r *SequenceReader) Answer(cookie uint64) (Reading, bool) {
	var raw bpf.SequenceReading
	err := r.Readings.Lookup(cookie, &raw)
	return Reading{raw.SendBase, raw.ReceiveBase, outcomes[bpf.ApivipOutcome(raw.PodOutcome)], raw.Multipath}, err == nil && raw.Confirmed
}

// Close unloads the reader, once it is also detached.
func (r *SequenceReader) Close() error { return errors.Join(r.Program.Close(), r.Readings.Close()) }
