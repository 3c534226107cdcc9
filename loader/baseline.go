package loader

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/bpf"
)

// measure tells the programs what a pod with nothing of its own looks like on this
// node, and which cgroup is the root.
func (p *Pins) measure(root string) error {
	id, err := CgroupID(root)
	if err != nil {
		return err
	}
	if !p.measured {
		const leastFrame = 64
		err := InNetwork(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() error {
			_, err := p.programs.Programs[bpf.ApivipProgApivipMeasure].Run(&ebpf.RunOptions{Data: make([]byte, leastFrame)})
			return err
		})
		if err != nil {
			return fmt.Errorf("look at a new network namespace, which needs CAP_SYS_ADMIN: %w", err)
		}
		p.measured = true
	}
	return p.maps.SetRootCgroup(id)
}

// InNetwork runs f on a thread that enter has moved to another network namespace.
func InNetwork(enter, f func() error) error {
	// If the thread cannot return to its namespace, it ends with this goroutine.
	result := make(chan error)
	go func() { result <- enterAndReturn(enter, f) }()
	return <-result
}

func enterAndReturn(enter, f func() error) error {
	runtime.LockOSThread()
	home, err := netns.GetFromPath("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	defer home.Close()
	if err := enter(); err != nil {
		return fmt.Errorf("enter a network namespace: %w", err)
	}
	err = f()
	if homeErr := netns.Set(home); homeErr != nil {
		return errors.Join(err, fmt.Errorf("leave a network namespace: %w", homeErr))
	}
	runtime.UnlockOSThread()
	return err
}
