package loader

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// measure tells the programs what a pod with nothing of its own looks like on this
// node, and which cgroup is the root.
func (p *Pins) measure(root string) error {
	cgroup, id, err := openCgroup(root)
	if err != nil {
		return err
	}
	defer cgroup.Close()
	if !p.measured {
		// If the thread cannot return to its namespace, it ends with this goroutine.
		result := make(chan error)
		go func() { result <- runInNewNetwork(p.programs.ApivipMeasure) }()
		if err := <-result; err != nil {
			return fmt.Errorf("look at a new network namespace, which needs CAP_SYS_ADMIN: %w", err)
		}
		p.measured = true
	}
	return p.maps.SetRootCgroup(id)
}

func runInNewNetwork(program *ebpf.Program) error {
	const leastFrame = 64
	runtime.LockOSThread()
	home, err := netns.GetFromPath("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	defer home.Close()
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return err
	}
	_, err = program.Run(&ebpf.RunOptions{Data: make([]byte, leastFrame)})
	if homeErr := netns.Set(home); homeErr != nil {
		return errors.Join(err, homeErr)
	}
	runtime.UnlockOSThread()
	return err
}
