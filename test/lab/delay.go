package lab

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// Frames are read with the header that says which checksums and segments are still to be made.
	virtioHeaderSize = 10
	largestFrame     = virtioHeaderSize + 1<<16 + 64
	// Beyond this many frames in flight, the path loses them.
	delayQueue = 4096
)

// DelayPackets holds up the IP packets that the machine sends to the others. Not every kernel has
// netem, so the bridge drops them, and the lab delivers its own copies later. No other fault of the
// network touches those copies.
func (m *Machine) DelayPackets(by time.Duration, to ...*Machine) (undo func()) {
	l := m.lab
	l.t.Helper()
	from, outs := l.openPort(m.port, unix.ETH_P_ALL), map[string]*os.File{}
	for _, other := range to {
		outs[string(other.subnet.hardwareAddr(other.number))] = l.openPort(other.port, 0)
	}
	type frame struct {
		data []byte
		out  *os.File
		due  time.Time
	}
	var (
		queue   = make(chan frame, delayQueue)
		running sync.WaitGroup
		source  = m.subnet.hardwareAddr(m.number)
	)
	running.Go(func() {
		defer close(queue)
		for buffer := make([]byte, largestFrame); ; {
			n, err := from.Read(buffer)
			if err != nil { // it is closed
				return
			}
			destination, sender := ethernetAddresses(buffer[virtioHeaderSize:])
			if out := outs[string(destination)]; out != nil && bytes.Equal(sender, source) && len(queue) < delayQueue {
				queue <- frame{bytes.Clone(buffer[:n]), out, time.Now().Add(by)}
			}
		}
	})
	running.Go(func() {
		for f := range queue {
			time.Sleep(time.Until(f.due))
			_, _ = f.out.Write(f.data) // a path may lose a frame
		}
	})
	pass := l.drop(m.towards(to, ""), "%s: its packets to %v are %v late", m, to, by)
	return func() {
		pass()
		from.Close()
		running.Wait()
		for _, out := range outs {
			out.Close()
		}
	}
}

func ethernetAddresses(frame []byte) (destination, source net.HardwareAddr) {
	return frame[:6], frame[6:12]
}

// openPort opens a packet socket on a port of the bridge. With protocol 0, it only sends.
func (l *Lab) openPort(port string, protocol uint16) (socket *os.File) {
	l.t.Helper()
	l.check(l.bridge.run(func() error {
		link, err := netlink.LinkByName(port)
		if err != nil {
			return err
		}
		fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		socket = os.NewFile(uintptr(fd), port)
		inNetworkOrder := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, protocol))
		return errors.Join(
			unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_VNET_HDR, 1),
			unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 4<<20),
			unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: inNetworkOrder, Ifindex: link.Attrs().Index}),
		)
	}), "open the port %s", port)
	l.t.Cleanup(func() { socket.Close() })
	return socket
}
