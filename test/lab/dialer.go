package lab

import (
	"net/netip"
	"slices"

	"github.com/apivip/apivip/test/lab/programs"
	"github.com/apivip/apivip/test/lab/protocol"
)

// The words of a Dialer, which package protocol explains.
type (
	// DialOptions describes a batch of dials.
	DialOptions = protocol.DialOptions
	// Dial is what became of one.
	Dial = protocol.Dial
	// Dials is what became of several.
	Dials = protocol.Dials
	// Outcome is how a dial or a connection fared.
	Outcome = protocol.Outcome
)

// The outcomes.
const (
	Pending     = protocol.Pending
	OK          = protocol.OK
	Refused     = protocol.Refused
	Unreachable = protocol.Unreachable
	TimedOut    = protocol.TimedOut
	EOF         = protocol.EOF
	Reset       = protocol.Reset
	Aborted     = protocol.Aborted
)

// Dialer is a process that makes plain dials on request, and no others.
type Dialer struct{ *remote }

// StartDialer starts a Dialer on the host. That takes a few milliseconds.
func (h *Host) StartDialer() *Dialer {
	h.lab.t.Helper()
	return &Dialer{h.startRemote("dialer", "dialer")}
}

// StartDialerAs starts one under another program's name.
func (h *Host) StartDialerAs(command string) *Dialer {
	h.lab.t.Helper()
	return &Dialer{h.startRemote("dialer", command)}
}

// StartDialerIn starts one behind a command line, such as {"unshare", "--pid", "--fork"}.
func (h *Host) StartDialerIn(wrapper ...string) *Dialer {
	h.lab.t.Helper()
	args := append(slices.Clone(wrapper[1:]), h.lab.program(programs.Build("test/lab/cmd/dialer")))
	return &Dialer{h.StartRemote(h.Command(wrapper[0], args...)).remote}
}

// Dial is Dialer.Dial from a new process, which then ends.
func (h *Host) Dial(to netip.AddrPort, count int) Dials {
	h.lab.t.Helper()
	d := h.StartDialer()
	defer d.Close()
	return d.Dial(to, count)
}

// Dial makes TCP connections one after the other, and closes them.
func (d *Dialer) Dial(to netip.AddrPort, count int) Dials {
	d.host.lab.t.Helper()
	return d.DialWith(DialOptions{To: to, Count: count})
}

// DialWith makes a batch of dials.
func (d *Dialer) DialWith(options DialOptions) (dials Dials) {
	d.host.lab.t.Helper()
	d.ask(protocol.DialerQuestion{Dial: &options}, &dials)
	return dials
}

// Dials returns every dial of the process, as it stands now.
func (d *Dialer) Dials() (dials Dials) {
	d.host.lab.t.Helper()
	d.ask(protocol.DialerQuestion{}, &dials)
	return dials
}

// Mapped returns an IPv4 address as ::ffff:a.b.c.d, the way Java dials it.
func Mapped(address netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom16(address.Addr().As16()), address.Port())
}
