package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Host is what a machine and a pod have in common: a place to run programs,
// with its own addresses, host name, /etc/hosts and cgroup.
type Host struct {
	Name string
	// ProcessCgroup is the leaf that its processes are started in.
	ProcessCgroup string

	lab    *Lab
	ns     *namespaces
	dir    string // relative to the lab's
	subnet subnet
	number int
	port   string // its link on the bridge

	// paused is locked while the machine is. A fork into a frozen cgroup would block its
	// thread where Go cannot stop it, and the next garbage collection would hang the lab.
	paused *sync.RWMutex
}

// Place is a *Machine, a *Server or a *Pod.
type Place interface{ host() *Host }

func (h *Host) host() *Host { return h }

// boot gives the host its namespaces and joins it to a bridge.
func (h *Host) boot(bridge *namespaces) {
	l := h.lab
	l.t.Helper()
	l.check(os.Mkdir(h.ProcessCgroup, 0o755), "make the cgroup of %s", h)
	h.ns, h.port = l.newNamespaces(), l.unique("port")

	// Names resolve from /etc/hosts or not at all.
	etc := []string{
		h.writeFile("hosts", HostsFile(nil)),
		h.writeFile("nsswitch.conf", []byte("passwd: files\ngroup: files\nhosts: files\n")),
		h.writeFile("resolv.conf", []byte("nameserver 127.0.0.1\n")),
	}
	l.check(h.ns.run(func() error {
		errs := []error{unix.Sethostname([]byte(h.Name))}
		for _, file := range etc {
			errs = append(errs, ignoreMissing(unix.Mount(file, "/etc/"+filepath.Base(file), "", unix.MS_BIND, "")))
		}
		return errors.Join(errs...)
	}), "give %s its name and /etc", h)

	l.check(bridge.run(func() error {
		return createPort(h.port, h.ns, h.subnet.hardwareAddr(h.number))
	}), "join %s to the bridge", h)
	l.check(h.ns.run(func() error {
		return errors.Join(configure(uplinkName, h.subnet, h.number), routeNowhere(serviceNet), awaitLink(uplinkName))
	}), "give %s its addresses", h)
	l.check(bridge.run(func() error {
		return errors.Join(awaitLink(h.port), awaitLink(bridgeName))
	}), "wait for the link to %s", h)
}

func (h *Host) String() string { return h.Name }

// Addr returns the host's address.
func (h *Host) Addr(family Family) netip.Addr { return h.subnet.addr(family, h.number) }

// AddrPort returns a port at the host's address.
func (h *Host) AddrPort(family Family, port uint16) netip.AddrPort {
	return netip.AddrPortFrom(h.Addr(family), port)
}

// Do calls f in the host's network namespace. Sockets that f opens stay there;
// goroutines that it starts are outside. The cgroup does not change, so dials
// made by f pass no hook.
func (h *Host) Do(f func()) {
	h.lab.t.Helper()
	h.lab.check(h.ns.visit(f), "run code on %s", h)
}

// DialContext makes a TCP connection from the host, as Do would. It takes no
// host names.
func (h *Host) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return h.ns.dial(ctx, network, address)
}

// SetHosts replaces the names in /etc/hosts. A running Go program may take 5 s
// to notice.
func (h *Host) SetHosts(names map[string][]netip.Addr) {
	h.lab.t.Helper()
	// In place, because the mount follows the file and not its name.
	h.lab.check(os.WriteFile(h.path("hosts"), HostsFile(names), 0), "rewrite /etc/hosts of %s", h)
	h.lab.Notef("%s: /etc/hosts now has %v", h, names)
}

// HostsFile returns an /etc/hosts with these names and localhost.
func HostsFile(names map[string][]netip.Addr) []byte {
	lines := []string{"127.0.0.1 localhost\n::1 localhost\n"}
	for name, addrs := range names {
		for _, addr := range addrs {
			lines = append(lines, fmt.Sprintf("%s %s\n", addr, name))
		}
	}
	return []byte(strings.Join(lines, ""))
}

func (h *Host) path(name string) string { return filepath.Join(h.lab.workspace.dir, h.dir, name) }

func (h *Host) writeFile(name string, content []byte) string {
	h.lab.t.Helper()
	return h.lab.WriteFile(filepath.Join(h.dir, name), content)
}

// StopOffloading makes the host finish checksums and segment by itself, as it sends.
// Until then, a wrong checksum passes between two hosts of the lab unnoticed.
func (h *Host) StopOffloading() {
	h.lab.t.Helper()
	h.lab.check(h.ns.run(func() error {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		value := struct{ command, on uint32 }{command: unix.ETHTOOL_STXCSUM}
		request := struct {
			name [unix.IFNAMSIZ]byte
			data unsafe.Pointer
			_    [16]byte
		}{data: unsafe.Pointer(&value)}
		copy(request.name[:], uplinkName)
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request))); errno != 0 {
			return errno
		}
		return nil
	}), "switch off the offloads of %s", h)
}
