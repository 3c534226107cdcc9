package lab

import (
	"errors"
	"os"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
)

// SetRoundTrip makes the machine's link that slow, for good. It does without
// netem, which some kernels lack.
func (m *Machine) SetRoundTrip(d time.Duration) {
	m.lab.t.Helper()
	m.splice(m.lab.bridge, m.port, d/2)
	m.lab.Notef("%s: its link takes %v there and back", m, d)
}

// splice puts a tap on the bridge in the place of the host's port, and carries
// the frames between the two by way of a second tap.
func (h *Host) splice(bridge *namespaces, name string, delay time.Duration) {
	l := h.lab
	l.t.Helper()
	between := l.newNamespaces()
	l.check(bridge.run(func() error { return netlink.LinkSetNsFd(named(h.port), int(between.network.Fd())) }), "move the port of %s", h)
	l.check(between.run(func() error {
		attrs := netlink.NewLinkAttrs()
		attrs.Name = bridgeName
		return errors.Join(sysctl("ipv6/conf/all/disable_ipv6", "1"), sysctl("ipv6/conf/default/disable_ipv6", "1"),
			netlink.LinkAdd(&netlink.Bridge{LinkAttrs: attrs, MulticastSnooping: new(false)}), netlink.LinkSetUp(named(bridgeName)),
			netlink.LinkSetMaster(named(h.port), named(bridgeName)), netlink.LinkSetUp(named(h.port)), awaitLink(h.port))
	}), "bridge the port of %s", h)

	near, far := l.offloadingTap(between, "tap"), l.offloadingTap(bridge, name)
	go carry(near, far, delay)
	go carry(far, near, delay)
	for _, ns := range []*namespaces{between, bridge} {
		l.check(ns.run(func() error { return awaitLink(bridgeName) }), "wait for the link to %s", h)
	}
	l.check(h.ns.run(func() error { return awaitLink(uplinkName) }), "wait for the link of %s", h)
}

// carry ends when the taps are closed.
func carry(from, to *os.File, delay time.Duration) {
	type parcel struct {
		frame []byte
		due   time.Time
	}
	underWay := make(chan parcel, 1024)
	defer close(underWay)
	go func() {
		for p := range underWay {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.frame) // a link may lose a frame
		}
	}()
	for buffer := make([]byte, 128<<10); ; {
		n, err := from.Read(buffer)
		switch {
		case err != nil:
			return
		case delay == 0:
			_, _ = to.Write(buffer[:n])
		default:
			underWay <- parcel{slices.Clone(buffer[:n]), time.Now().Add(delay)}
		}
	}
}
