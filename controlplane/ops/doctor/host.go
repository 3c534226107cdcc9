package doctor

import "github.com/apivip/apivip/controlplane/host/disk"

// host is where the node's file system is seen: /, or /proc/1/root from a pod.
type host string

func (h host) read(name string) ([]byte, error) { return disk.ReadIn(string(h), name) }
