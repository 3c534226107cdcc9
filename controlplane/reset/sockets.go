package reset

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"unsafe"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/maps"
)

// From linux/inet_diag.h and linux/sock_diag.h. The netlink package's own
// sock_diag calls cannot ask for BPF storage.
const (
	diagInfo            = 2  // INET_DIAG_INFO
	diagStorages        = 20 // INET_DIAG_SK_BPF_STORAGES
	diagRequestStorages = 2  // INET_DIAG_REQ_SK_BPF_STORAGES
	storageRequestMap   = 1  // SK_DIAG_BPF_STORAGE_REQ_MAP_FD
	storageValue        = 3  // SK_DIAG_BPF_STORAGE_MAP_VALUE
)

// diagID is struct inet_diag_sockid.
type diagID struct {
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	Interface             uint32
	Cookie                [2]uint32
}

// diagRequest is struct inet_diag_req_v2.
type diagRequest struct {
	Family, Protocol, Extensions, _ uint8
	States                          uint32
	ID                              diagID
}

// diagMessage is struct inet_diag_msg.
type diagMessage struct {
	Family, State, _, _ uint8
	ID                  diagID
	_                   [5]uint32
}

// liveStates are those in which a process may be waiting on the other end.
const liveStates = 1<<unix.BPF_TCP_SYN_SENT | 1<<unix.BPF_TCP_ESTABLISHED | 1<<unix.BPF_TCP_CLOSE_WAIT

// socket is a TCP socket that came through a VIP.
type socket struct {
	diagMessage
	local, remote netip.AddrPort
	tag           maps.Tag
	info          unix.TCPInfo
}

// taggedSockets lists those in the calling thread's network namespace.
func taggedSockets(m *maps.Maps) ([]socket, error) {
	var sockets []socket
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		request := newRequest(nl.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP, diagRequest{
			Family: family, Protocol: unix.IPPROTO_TCP, Extensions: 1 << (diagInfo - 1), States: liveStates,
		})
		storages := nl.NewRtAttr(diagRequestStorages|unix.NLA_F_NESTED, nil)
		storages.AddRtAttr(storageRequestMap, nl.Uint32Attr(uint32(m.TagsFD())))
		request.AddRawData(storages.Serialize())

		err := request.ExecuteIter(unix.NETLINK_SOCK_DIAG, 0, func(message []byte) bool {
			if s, ok := parseSocket(message); ok {
				sockets = append(sockets, s)
			}
			return true
		})
		if err != nil && !errors.Is(err, nl.ErrDumpInterrupted) {
			return nil, fmt.Errorf("list sockets, which takes CONFIG_INET_TCP_DIAG: %w", err)
		}
	}
	return sockets, nil
}

func newRequest(kind, flags int, body diagRequest) *nl.NetlinkRequest {
	encoded, _ := binary.Append(nil, binary.NativeEndian, body) // fails only for a type of no fixed size
	request := nl.NewNetlinkRequest(kind, flags)
	request.AddRawData(encoded)
	return request
}

func parseSocket(message []byte) (s socket, tagged bool) {
	size, err := binary.Decode(message, binary.NativeEndian, &s.diagMessage)
	if err != nil {
		return s, false
	}
	s.local = s.endpoint(s.ID.Local, s.ID.LocalPort)
	s.remote = s.endpoint(s.ID.Remote, s.ID.RemotePort)
	for storages := range attributes(message[size:], diagStorages) {
		for storage := range attributes(storages, 1) {
			for value := range attributes(storage, storageValue) {
				s.tag, tagged = maps.DecodeTag(value)
			}
		}
	}
	if !tagged {
		return s, false
	}
	for info := range attributes(message[size:], diagInfo) {
		// The kernel's struct grows from release to release, and has padding that
		// package binary would not skip.
		copy(unsafe.Slice((*byte)(unsafe.Pointer(&s.info)), unix.SizeofTCPInfo), info)
	}
	return s, true
}

func (m *diagMessage) endpoint(ip [16]byte, port [2]byte) netip.AddrPort {
	addr := netip.AddrFrom16(ip).Unmap()
	if m.Family == unix.AF_INET {
		addr = netip.AddrFrom4([4]byte(ip[:4]))
	}
	return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(port[:]))
}

// attributes yields the values of the netlink attributes of one type.
func attributes(data []byte, kind uint16) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		all, _ := nl.ParseRouteAttr(data) // what is malformed has no attributes
		for _, attribute := range all {
			if attribute.Attr.Type&nl.NLA_TYPE_MASK == kind && !yield(attribute.Value) {
				return
			}
		}
	}
}
