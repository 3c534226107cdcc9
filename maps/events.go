package maps

import (
	"context"
	"encoding/binary"
	"fmt"
	"net/netip"

	"github.com/cilium/ebpf/ringbuf"

	"github.com/apivip/apivip/bpf"
)

// EventKind tells what a socket ran into.
type EventKind uint32

// The kinds of event.
const (
	DialRefused   = EventKind(bpf.ApivipEventKindEVENT_REFUSED)
	Retransmitted = EventKind(bpf.ApivipEventKindEVENT_RETRANSMITTED)
)

// Event is a sign of trouble with a backend, as one socket saw it.
type Event struct {
	Kind    EventKind
	Backend netip.AddrPort
}

// ReadEvents hands each event to handle until ctx ends. There may be only one
// reader at a time.
func (m *Maps) ReadEvents(ctx context.Context, handle func(Event)) error {
	reader, err := ringbuf.NewReader(m.raw.ApivipEvents)
	if err != nil {
		return fmt.Errorf("open the kernel's events: %w", err)
	}
	defer reader.Close()
	defer context.AfterFunc(ctx, func() { reader.Close() })()

	var record ringbuf.Record
	for {
		var raw bpf.ApivipEvent
		err := reader.ReadInto(&record)
		if err == nil {
			_, err = binary.Decode(record.RawSample, binary.NativeEndian, &raw)
		}
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return fmt.Errorf("read the kernel's events: %w", err)
		}
		handle(Event{Kind: EventKind(raw.Kind), Backend: decodeEndpoint(raw.Backend)})
	}
}
