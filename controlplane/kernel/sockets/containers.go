package sockets

import (
	"os"
	"sync"

	"github.com/prometheus/procfs"

	"github.com/apivip/apivip/maps"
)

// containerFinder returns a function that reads from /proc what current_container in
// bpf/plain.h reads from the kernel. A process that has ended counts as the node's.
func containerFinder() func(pid int) maps.Container {
	networks := sync.OnceValue(containerNetworks)
	return func(pid int) maps.Container {
		ids := namespacedIDs(pid)
		if len(ids) < 2 {
			return maps.Container{}
		}
		return maps.Container{Depth: len(ids) - 1, Network: networks()[namespaceOf(pid, "pid_for_children")]}
	}
}

// containerNetworks maps each PID namespace to the network namespace of its first process.
func containerNetworks() map[uint64]uint64 {
	networks := map[uint64]uint64{}
	seen := map[uint64]bool{0: true, namespaceOf(os.Getpid(), "pid"): true}
	processes, _ := procfs.AllProcs() // without them, every container's sockets are left alone
	for _, process := range processes {
		namespace := namespaceOf(process.PID, "pid")
		if seen[namespace] {
			continue
		}
		ids := namespacedIDs(process.PID)
		if len(ids) > 0 && ids[len(ids)-1] == 1 {
			seen[namespace], networks[namespace] = true, namespaceOf(process.PID, "net")
		}
	}
	return networks
}

// namespacedIDs returns a process's ID in each PID namespace, from the outermost to its own.
func namespacedIDs(pid int) []uint64 {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return nil
	}
	status, _ := process.NewStatus() // it is empty if the process has ended
	return status.NSpids
}
