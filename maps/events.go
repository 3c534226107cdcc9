package maps

import (
	"context"
	"encoding/binary"
	"fmt"
	"net/netip"

	"github.com/cilium/ebpf/ringbuf"

	"github.com/apivip/apivip/bpf"
)

// ReadEvents calls handle whenever a backend refuses a dial, or a socket has to send a segment to
// a backend again, until ctx ends. There may be only one reader at a time.
func (m *Maps) ReadEvents(ctx context.Context, handle func(backend netip.AddrPort, refused bool)) error {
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
		handle(decodeEndpoint(raw.Backend), raw.Kind == bpf.ApivipEventKindEVENT_REFUSED)
	}
}
