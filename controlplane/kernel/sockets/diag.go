package sockets

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"syscall"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/maps"
)

// All namespaces share one table of TCP sockets, and a dump walks the whole of it
// to find those of one. On a node full of pods that is most of the cost of any
// job. So a job dumps each namespace once, or goes by a Tracker, and from then on asks
// for single sockets.
//
// This does not use the netlink package's sock_diag calls: they cannot ask for BPF
// storage, where the tags are, and work only in the calling thread's namespace.

// From linux/inet_diag.h and linux/sock_diag.h.
const (
	diagDump            = 18 // TCPDIAG_GETSOCK, which alone takes both families in one walk
	diagInfo            = 2  // INET_DIAG_INFO
	diagStorages        = 20 // INET_DIAG_SK_BPF_STORAGES
	diagCgroup          = 21 // INET_DIAG_CGROUP_ID
	diagRequestStorages = 2  // INET_DIAG_REQ_SK_BPF_STORAGES
	storageRequestMap   = 1  // SK_DIAG_BPF_STORAGE_REQ_MAP_FD
	storageEntry        = 1  // SK_DIAG_BPF_STORAGE
	storageValue        = 3  // SK_DIAG_BPF_STORAGE_MAP_VALUE
)

// diagID is struct inet_diag_sockid.
type diagID struct {
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	Interface             uint32
	Cookie                [2]uint32
}

// dumpRequest is struct inet_diag_req.
type dumpRequest struct {
	_      [4]uint8
	_      diagID
	States uint32
	_      uint32
}

// socketRequest is struct inet_diag_req_v2.
type socketRequest struct {
	Family, Protocol, Extensions, _ uint8
	_                               uint32
	ID                              diagID
}

// errConnected is an error because the end of a handshake changes the tag, which refresh does not fetch.
var errConnected = errors.New("the socket has connected since it was listed")

// diag asks the kernel about the TCP sockets of the namespace that it was opened
// in. It works from any thread.
type diag struct {
	mu sync.Mutex // guards the rest, from a question to its answer
	fd int
	// The kernel makes no batch larger than this, unless its reader has offered more.
	batch [8 << 10]byte
}

func openDiag() (*diag, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, fmt.Errorf("open a sock_diag socket: %w", err)
	}
	return &diag{fd: fd}, nil
}

func (d *diag) close() { unix.Close(d.fd) }

// dump calls f for each socket in one of the states. It has no counts yet: see
// refresh. With no maps, none is known to the hooks.
func (d *diag) dump(m *maps.Maps, states uint32, f func(*socket)) error {
	request := nl.NewNetlinkRequest(diagDump, unix.NLM_F_DUMP)
	request.AddRawData(bytesOf(&dumpRequest{States: states}))
	if m != nil {
		storages := nl.NewRtAttr(diagRequestStorages|unix.NLA_F_NESTED, nil)
		storages.AddRtAttr(storageRequestMap, nl.Uint32Attr(uint32(m.TagsFD())))
		request.AddRawData(storages.Serialize())
	}
	var s socket
	if err := d.ask(request, func(message []byte) { s.parse(message); f(&s) }); err != nil {
		return fmt.Errorf("list sockets, which needs CONFIG_INET_TCP_DIAG: %w", err)
	}
	return nil
}

// dumpHere is dump in the calling thread's namespace.
func dumpHere(m *maps.Maps, states uint32, f func(*socket)) error {
	d, err := openDiag()
	if err != nil {
		return err
	}
	defer d.close()
	return d.dump(m, states, f)
}

// refresh brings a socket's state and counts up to date.
func (d *diag) refresh(s *socket) error {
	var now socket
	switch err := d.askAbout(s, nl.SOCK_DIAG_BY_FAMILY, 0, now.parse); {
	case err != nil:
		return err
	case (liveStates|closedStates)&(1<<now.State) == 0:
		return errGone
	case s.connecting() && now.closed():
		return errGone
	case s.connecting() && !now.connecting():
		return errConnected
	}
	s.State, s.Unread, s.info = now.State, now.Unread, now.info
	return nil
}

func (d *diag) destroy(s *socket) error {
	return d.askAbout(s, nl.SOCK_DESTROY, unix.NLM_F_ACK, func([]byte) {})
}

func (d *diag) askAbout(s *socket, kind, flags int, f func(message []byte)) error {
	request := nl.NewNetlinkRequest(kind, flags)
	request.AddRawData(bytesOf(&socketRequest{Family: s.Family, Protocol: unix.IPPROTO_TCP, Extensions: 1 << (diagInfo - 1), ID: s.ID}))
	err := d.ask(request, f)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESTALE) {
		return errGone
	}
	return err
}

// ask never waits. The kernel makes the first batch of its answer during the write,
// and each further one during the read of the one before.
func (d *diag) ask(request *nl.NetlinkRequest, f func(message []byte)) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, err := unix.Write(d.fd, request.Serialize()); err != nil {
		return err
	}
	for {
		size, err := unix.Read(d.fd, d.batch[:])
		if err != nil {
			return err
		}
		messages, err := syscall.ParseNetlinkMessage(d.batch[:size])
		if err != nil {
			return err
		}
		for _, message := range messages {
			if message.Header.Type == unix.NLMSG_DONE || message.Header.Type == unix.NLMSG_ERROR {
				return errorIn(message.Data)
			}
			if f(message.Data); message.Header.Flags&unix.NLM_F_MULTI == 0 {
				return nil
			}
		}
	}
}

func errorIn(lastMessage []byte) error {
	var code int32
	if _, err := binary.Decode(lastMessage, binary.NativeEndian, &code); err != nil || code == 0 {
		return err
	}
	return unix.Errno(-code)
}

// Its first use sets a global with no lock, and ours are in several namespaces at once.
var _ = nl.NativeEndian()
