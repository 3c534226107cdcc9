package sockets

import (
	"encoding/binary"
	"net/netip"
	"unsafe"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/maps"
)

// diagMessage is struct inet_diag_msg.
type diagMessage struct {
	Family, State, _, _ uint8
	ID                  diagID
	_                   uint32
	Unread              uint32 // the receive queue
	_                   [2]uint32
	Inode               uint32
}

// liveStates are those in which a process may be waiting on the other end.
const liveStates = 1<<unix.BPF_TCP_SYN_SENT | 1<<unix.BPF_TCP_ESTABLISHED | 1<<unix.BPF_TCP_CLOSE_WAIT

// closedStates follow them, while the kernel may still have data to send.
const closedStates = 1<<unix.BPF_TCP_FIN_WAIT1 | 1<<unix.BPF_TCP_CLOSING | 1<<unix.BPF_TCP_LAST_ACK

// stateClosed is for one that no process has any more.
const stateClosed = unix.BPF_TCP_CLOSE

// origin is how a socket came to its server.
type origin int

const (
	unsteered origin = iota // as it dialled
	agents                  // past the hook
	steered                 // through a VIP, and it has a tag
	early                   // see early.go
)

// socket is a TCP socket.
type socket struct {
	diagMessage
	local, remote netip.AddrPort
	namespace     uint64 // its inode
	cgroup        uint64 // in which it was made
	origin        origin
	outcome       maps.Outcome // why it is unsteered, if the hook saw its dial
	indexed       bool
	tag           maps.Tag // if it is unsteered, only the address that was dialled and the process
	info          unix.TCPInfo
}

// socketOf returns one that can be asked for. The index does not follow an unsteered one's handshake.
func socketOf(e *maps.Entry) socket {
	s := socket{local: e.Local, remote: e.Remote, namespace: e.Namespace, outcome: e.Outcome, indexed: true, tag: e.Tag}
	if e.Outcome == maps.Steered {
		s.origin = steered
	}
	if s.State = unix.BPF_TCP_ESTABLISHED; e.Connecting {
		s.State = unix.BPF_TCP_SYN_SENT
	}
	if s.Family = unix.AF_INET6; e.Remote.Addr().Is4() { // which finds an IPv6 socket too
		s.Family = unix.AF_INET
	}
	copy(s.ID.Local[:], e.Local.Addr().AsSlice())
	copy(s.ID.Remote[:], e.Remote.Addr().AsSlice())
	binary.BigEndian.PutUint16(s.ID.LocalPort[:], e.Local.Port())
	binary.BigEndian.PutUint16(s.ID.RemotePort[:], e.Remote.Port())
	s.ID.Interface, s.ID.Cookie = e.Interface, [2]uint32{uint32(e.Cookie), uint32(e.Cookie >> 32)}
	return s
}

func (s *socket) connecting() bool { return s.State == unix.BPF_TCP_SYN_SENT }

func (s *socket) established() bool { return s.State == unix.BPF_TCP_ESTABLISHED }

func (s *socket) closed() bool { return closedStates&(1<<s.State) != 0 }

func (s *socket) cookie() uint64 { return uint64(s.ID.Cookie[1])<<32 | uint64(s.ID.Cookie[0]) }

func (s *socket) path() Path { return Path{s.tag.VIP, s.tag.Backend} }

func (s *socket) toClient(w rawSocket, seg segment) {
	seg.from, seg.to, seg.urgent = s.remote, s.local, maps.Signature
	if s.origin == steered && s.tag.Backend.Addr() == s.local.Addr() {
		// If it was rescued to this very node, conntrack has seen its replies under this name.
		seg.from = s.tag.Backend
	}
	w.send(seg)
}

// parse makes s the socket that a message of sock_diag tells of.
func (s *socket) parse(message []byte) {
	*s = socket{}
	attributes := message[copy(bytesOf(&s.diagMessage), message):]
	s.local = s.endpoint(s.ID.Local, s.ID.LocalPort)
	s.remote = s.endpoint(s.ID.Remote, s.ID.RemotePort)
	copy(bytesOf(&s.cgroup), attribute(attributes, diagCgroup))
	copy(bytesOf(&s.info), attribute(attributes, diagInfo)) // the kernel's grows from release to release
	if value := attribute(attribute(attribute(attributes, diagStorages), storageEntry), storageValue); value != nil {
		s.origin = agents
		if tag, ok := maps.DecodeTag(value); ok {
			s.origin, s.tag = steered, tag
		}
	}
}

func (m *diagMessage) endpoint(ip [16]byte, port [2]byte) netip.AddrPort {
	addr := netip.AddrFrom16(ip).Unmap()
	if m.Family == unix.AF_INET {
		addr = netip.AddrFrom4([4]byte(ip[:4]))
	}
	return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(port[:]))
}

// attribute returns the value of the first netlink attribute of a type, or nil. It
// runs for every socket of the node, and unlike the netlink package it allocates nothing.
func attribute(data []byte, kind uint16) []byte {
	for len(data) >= unix.NLA_HDRLEN {
		size := int(binary.NativeEndian.Uint16(data))
		if size < unix.NLA_HDRLEN || size > len(data) {
			break
		}
		if binary.NativeEndian.Uint16(data[2:])&nl.NLA_TYPE_MASK == kind {
			return data[unix.NLA_HDRLEN:size]
		}
		data = data[min(len(data), (size+unix.NLA_ALIGNTO-1)&^(unix.NLA_ALIGNTO-1)):]
	}
	return nil
}

// bytesOf is for the kernel's structs. They have padding that package binary would not skip.
func bytesOf[T diagMessage | dumpRequest | socketRequest | unix.TCPInfo | uint64](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}
