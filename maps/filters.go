package maps

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/apivip/apivip/bpf"
)

// Signature is the urgent pointer of the agent's segments, by which the filters know them.
const Signature uint16 = 0xa91f

// A filter sees the packets for a cgroup's sockets until it is closed. It is not pinned, so it
// cannot outlive the agent.
type filter struct {
	link    link.Link
	sockets *ebpf.Map // the sockets that it acts on, by cookie
}

// loadFilter fills the objects from a spec, in which the shared maps take the place of its own.
func loadFilter(load func() (*ebpf.CollectionSpec, error), shared map[string]*ebpf.Map, objects any) error {
	spec, err := load()
	if err != nil {
		return err
	}
	if err := spec.Variables[bpf.DropFilterVarSignature].Set(Signature); err != nil { // every filter has this variable
		return err
	}
	return spec.LoadAndAssign(objects, &ebpf.CollectionOptions{MapReplacements: shared})
}

// attachFilter takes ownership of the program and the map.
func attachFilter(cgroup string, program *ebpf.Program, sockets *ebpf.Map) (filter, error) {
	defer program.Close()
	attached, err := link.AttachCgroup(link.CgroupOptions{Path: cgroup, Attach: ebpf.AttachCGroupInetIngress, Program: program})
	if err != nil {
		sockets.Close()
		return filter{}, fmt.Errorf("attach a filter to %s: %w", cgroup, err)
	}
	return filter{attached, sockets}, nil
}

// Close detaches the filter.
func (f filter) Close() error { return errors.Join(f.link.Close(), f.sockets.Close()) }

// DropFilter drops all segments but the agent's to the sockets that it holds.
type DropFilter struct{ filter }

// AttachDropFilter attaches a filter that holds no socket yet.
func (m *Maps) AttachDropFilter(cgroup string) (DropFilter, error) {
	var objects struct {
		bpf.DropFilterPrograms
		Held *ebpf.Map `ebpf:"apivip_held"`
	}
	shared := map[string]*ebpf.Map{bpf.DropFilterMapApivipTags: m.raw.ApivipTags, bpf.DropFilterMapApivipRotors: m.raw.ApivipRotors}
	if err := loadFilter(bpf.LoadDropFilter, shared, &objects); err != nil {
		return DropFilter{}, fmt.Errorf("load the drop filter: %w", err)
	}
	f, err := attachFilter(cgroup, objects.ApivipHush, objects.Held)
	return DropFilter{f}, err
}

// Hold starts to drop the segments for the socket with this cookie.
func (f DropFilter) Hold(cookie uint64) error { return f.sockets.Put(cookie, true) }

// Release undoes Hold.
func (f DropFilter) Release(cookie uint64) error { return f.sockets.Delete(cookie) }

// SequenceReader is a filter that reads the sequence numbers of sockets with no tag.
type SequenceReader struct{ filter }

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

// AttachSequenceReader attaches a reader that reads no socket yet.
func (m *Maps) AttachSequenceReader(cgroup string) (SequenceReader, error) {
	var objects struct {
		bpf.SequencePrograms
		Readings *ebpf.Map `ebpf:"apivip_readings"`
	}
	shared := map[string]*ebpf.Map{bpf.SequenceMapApivipBaseline: m.raw.ApivipBaseline}
	if err := loadFilter(bpf.LoadSequence, shared, &objects); err != nil {
		return SequenceReader{}, fmt.Errorf("load the reader of sequence numbers: %w", err)
	}
	f, err := attachFilter(cgroup, objects.ApivipSequence, objects.Readings)
	return SequenceReader{f}, err
}

// Ask makes the reader read a socket whenever the socket receives a RST that has the
// signature and the sequence number zero.
func (r SequenceReader) Ask(cookie uint64, owner Container) error {
	var raw bpf.SequenceReading
	raw.Container.Depth, raw.Container.Netns = int32(owner.Depth), uint32(owner.Network)
	return r.sockets.Put(cookie, raw)
}

// Answer returns false until two readings have agreed.
func (r SequenceReader) Answer(cookie uint64) (Reading, bool) {
	var raw bpf.SequenceReading
	err := r.sockets.Lookup(cookie, &raw)
	return Reading{raw.SendBase, raw.ReceiveBase, outcomes[bpf.ApivipOutcome(raw.PodOutcome)], raw.Multipath}, err == nil && raw.Confirmed
}
