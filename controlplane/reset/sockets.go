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
	diagCgroup          = 21 // INET_DIAG_CGROUP_ID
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
	_                   [4]uint32
	Inode               uint32
}

// liveStates are those in which a process may be waiting on the other end.
const liveStates = 1<<unix.BPF_TCP_SYN_SENT | 1<<unix.BPF_TCP_ESTABLISHED | 1<<unix.BPF_TCP_CLOSE_WAIT

// socket is a TCP socket.
type socket struct {
	diagMessage
	local, remote netip.AddrPort
	cgroup        uint64 // in which it was made
	known         bool   // to the hooks: it came through a VIP, or is the agent's
	steered       bool   // it came through a VIP, and has a tag
	tag           maps.Tag
	info          unix.TCPInfo
}

// taggedSockets lists those that came through a VIP.
func taggedSockets(m *maps.Maps) ([]socket, error) {
	return listSockets(m, func(s *socket) bool { return s.steered })
}

// listSockets lists live ones in the calling thread's network namespace. With no maps, none is known.
func listSockets(m *maps.Maps, match func(*socket) bool) ([]socket, error) {
	var sockets []socket
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		request := newRequest(nl.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP, diagRequest{
			Family: family, Protocol: unix.IPPROTO_TCP, Extensions: 1 << (diagInfo - 1), States: liveStates,
		})
		if m != nil {
			storages := nl.NewRtAttr(diagRequestStorages|unix.NLA_F_NESTED, nil)
			storages.AddRtAttr(storageRequestMap, nl.Uint32Attr(uint32(m.TagsFD())))
			request.AddRawData(storages.Serialize())
		}

		err := request.ExecuteIter(unix.NETLINK_SOCK_DIAG, 0, func(message []byte) bool {
			if s := parseSocket(message); match(&s) {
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

func parseSocket(message []byte) (s socket) {
	size, err := binary.Decode(message, binary.NativeEndian, &s.diagMessage)
	if err != nil {
		return s
	}
	s.local = s.endpoint(s.ID.Local, s.ID.LocalPort)
	s.remote = s.endpoint(s.ID.Remote, s.ID.RemotePort)
	for storages := range attributes(message[size:], diagStorages) {
		for storage := range attributes(storages, 1) {
			for value := range attributes(storage, storageValue) {
				s.known = true
				s.tag, s.steered = maps.DecodeTag(value)
			}
		}
	}
	for id := range attributes(message[size:], diagCgroup) {
		_, _ = binary.Decode(id, binary.NativeEndian, &s.cgroup) // it is only a hint
	}
	for info := range attributes(message[size:], diagInfo) {
		// The kernel's struct grows from release to release, and has padding that
		// package binary would not skip.
		copy(unsafe.Slice((*byte)(unsafe.Pointer(&s.info)), unix.SizeofTCPInfo), info)
	}
	return s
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

// Its first use sets a global with no lock, and ours are in several namespaces at once.
var _ = nl.NativeEndian()
