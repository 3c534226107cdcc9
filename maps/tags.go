package maps

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/bpf"
)

// Tag is what the programs note on a socket that came through a VIP.
type Tag struct {
	VIP     netip.AddrPort
	Backend netip.AddrPort
	Pool    int    // as in the VIP: 0 is the apiservers
	PID     int    // of the process that dialled, as the host numbers it
	Command string // its name; any bytes that it chose

	// The sequence numbers from which the socket's counts of bytes
	// acknowledged and bytes received start.
	SendBase, ReceiveBase uint32

	FromNode  bool // and not from a pod
	Multipath bool // a subflow of an MPTCP connection
}

// Bypass exempts a socket from translation. Call it before connecting to
// backend, under whose name the socket's retransmissions are then reported.
func (m *Maps) Bypass(fd int, backend netip.AddrPort) error {
	m.closing.RLock()
	defer m.closing.RUnlock()
	tag := bpf.ApivipTag{State: bpf.ApivipTagStateTAG_BYPASS, Backend: encodeEndpoint(backend)}
	return wrap("exempt a socket from the VIPs", m.raw.ApivipTags.Put(int32(fd), tag))
}

// Tag returns the tag of one of the caller's sockets, and false if that socket
// did not come through a VIP.
func (m *Maps) Tag(fd int) (Tag, bool, error) {
	value, err := m.raw.ApivipTags.LookupBytes(int32(fd))
	if err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
		return Tag{}, false, fmt.Errorf("read a socket's tag: %w", err)
	}
	tag, ok := DecodeTag(value)
	return tag, ok, nil
}

// TagsFD returns the descriptor with which sock_diag is asked for tags.
func (m *Maps) TagsFD() int { return m.raw.ApivipTags.FD() }

// DecodeTag reads a tag as sock_diag gives it, and returns false for anything
// but the tag of a socket that came through a VIP.
func DecodeTag(value []byte) (Tag, bool) {
	var raw bpf.ApivipTag
	_, err := binary.Decode(value, binary.NativeEndian, &raw)
	if err != nil || raw.State < bpf.ApivipTagStateTAG_STEERED {
		return Tag{}, false
	}
	return decodeTag(&raw), true
}

func decodeTag(raw *bpf.ApivipTag) Tag {
	return Tag{
		VIP:         decodeEndpoint(raw.Vip),
		Backend:     decodeEndpoint(raw.Backend),
		Pool:        int(raw.Pool),
		PID:         int(raw.Tgid),
		Command:     unix.ByteSliceToString(raw.Comm[:]),
		SendBase:    raw.SendBase,
		ReceiveBase: raw.ReceiveBase,
		FromNode:    raw.FromNode,
		Multipath:   raw.Multipath,
	}
}
