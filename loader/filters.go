package loader

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/apivip/apivip/maps"
)

// These filters see the packets for a cgroup's sockets until they are closed. They are not
// pinned, so they cannot outlive the agent.

// DropFilter is the drop filter, attached.
type DropFilter struct {
	*maps.DropFilter
	link link.Link
}

// AttachDropFilter attaches a new drop filter to a cgroup.
func AttachDropFilter(m *maps.Maps, dir string) (*DropFilter, error) {
	filter, err := m.LoadDropFilter()
	if err != nil {
		return nil, err
	}
	attached, err := attachIngress(filter.Program, dir)
	if err != nil {
		return nil, errors.Join(err, filter.Close())
	}
	return &DropFilter{filter, attached}, nil
}

// Close detaches the filter, and so releases every socket.
func (f *DropFilter) Close() error { return errors.Join(f.link.Close(), f.DropFilter.Close()) }

// SequenceReader is the reader of sequence numbers, attached.
type SequenceReader struct {
	*maps.SequenceReader
	link        link.Link
	containerOf func(pid int) maps.Container
}

// AttachSequenceReader attaches a new reader to a cgroup.
func AttachSequenceReader(m *maps.Maps, dir string) (*SequenceReader, error) {
	reader, err := m.LoadSequenceReader()
	if err != nil {
		return nil, err
	}
	attached, err := attachIngress(reader.Program, dir)
	if err != nil {
		return nil, errors.Join(err, reader.Close())
	}
	return &SequenceReader{reader, attached, containerFinder()}, nil
}

// Ask makes the reader read a socket that belongs to the given process.
func (r *SequenceReader) Ask(cookie uint64, pid int) error {
	return r.SequenceReader.Ask(cookie, r.containerOf(pid))
}

// Close detaches it.
func (r *SequenceReader) Close() error { return errors.Join(r.link.Close(), r.SequenceReader.Close()) }

func attachIngress(program *ebpf.Program, dir string) (link.Link, error) {
	cgroup, _, err := openCgroup(dir)
	if err != nil {
		return nil, err
	}
	defer cgroup.Close()
	attached, err := link.AttachRawLink(link.RawLinkOptions{Target: int(cgroup.Fd()), Program: program, Attach: ebpf.AttachCGroupInetIngress})
	if err != nil {
		return nil, fmt.Errorf("attach a filter to %s: %w", dir, err)
	}
	return attached, nil
}
