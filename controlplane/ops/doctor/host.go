package doctor

import "github.com/apivip/apivip/controlplane/host/safefile"

// host is where the node's file system is seen: /, or /proc/1/root from a pod.
type host string

func (h host) read(name string) ([]byte, error) { return safefile.ReadIn(string(h), name) }
