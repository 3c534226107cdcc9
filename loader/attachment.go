package loader

import (
	"errors"
	"fmt"
	"os"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// An attachment keeps one program on one hook after the agent has exited. It is a pinned
// link, a root-cgroup fallback or a clsact filter. Each has a pin by which it can be found
// again: the link itself, or for the other two a record (see pinRecord).
type attachment interface {
	// attach puts the program on the hook, in place of the one that was attached before.
	attach(program *ebpf.Program) error
	// detach takes the program off the hook at once, and leaves the pin.
	detach() error
}

// attachmentAt returns the attachment that a pin stands for, so that it can be detached.
// Releases remove each other's pins, so the names that tell the kinds apart must not change.
func attachmentAt(pin string) attachment {
	if f, ok := filterAt(pin); ok {
		return f
	}
	if f, ok := fallbackAt(pin); ok {
		return f
	}
	return pinnedLink{pin: pin}
}

// removePin detaches and unpins. If the program cannot be detached, the pin stays so that
// a later call can find it.
func removePin(pin string) error {
	_, err := os.Stat(pin)
	if err == nil {
		err = attachmentAt(pin).detach()
	}
	if err == nil {
		err = os.Remove(pin)
	}
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("remove %s: %w", pin, err)
	}
	return nil
}

// pinRecord pins a program that will be attached without a link, as a record of where to
// look for it. A record is written before attaching and removed after detaching.
func pinRecord(program *ebpf.Program, record string) error {
	clone, err := program.Clone() // pinning the original would move its last pin
	if err != nil {
		return err
	}
	defer clone.Close()
	next := record + "_next"
	_ = os.Remove(next) // it exists only after a crash
	if err := clone.Pin(next); err != nil {
		return err
	}
	return os.Rename(next, record)
}

// pinnedLink is a BPF link. A link never displaces another program, and cannot be displaced.
type pinnedLink struct {
	pin    string
	create func(*ebpf.Program) (link.Link, error) // called if no working link is pinned
}

func (l pinnedLink) attach(program *ebpf.Program) error {
	err := l.update(program)
	switch {
	case errors.Is(err, unix.ENOLINK): // someone detached it, or its interface has gone
		if err := os.Remove(l.pin); err != nil {
			return err
		}
	case !errors.Is(err, os.ErrNotExist):
		return err
	}
	fresh, err := l.create(program)
	if err != nil {
		return err
	}
	defer fresh.Close()
	return fresh.Pin(l.pin)
}

func (l pinnedLink) update(program *ebpf.Program) error {
	pinned, err := link.LoadPinnedLink(l.pin, nil)
	if err != nil {
		return err
	}
	defer pinned.Close()
	return pinned.Update(program)
}

// detach is needed because unpinning alone detaches only some time later, and not at all
// while another process has the link open.
func (l pinnedLink) detach() error {
	pinned, err := link.LoadPinnedLink(l.pin, nil)
	if err != nil {
		return nil // the pin is a map, which has nothing to detach
	}
	defer pinned.Close()
	return pinned.Detach()
}
