// Package locate finds the directories of an existing installation, from the host
// or from a pod.
package locate

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/apivip/apivip/controlplane/host/kubelet"
	"github.com/apivip/apivip/loader"
)

// Dirs says where apivip's things are on a node.
type Dirs struct {
	BPFFS    string
	StateDir string
	Cgroup   string // empty to look for it
	HostRoot string
}

// Dir returns the path to a directory of an existing installation, and is the
// rule for every command that looks for one. The directory is where the flag says,
// as it is for the agent, whose pod has it mounted. Only if it is not there is it
// looked for under the host's root, where any other pod finds it.
func Dir(hostRoot, dir string) string {
	if _, err := os.Stat(dir); dir != "" && errors.Is(err, fs.ErrNotExist) {
		if _, err := os.Stat(filepath.Join(hostRoot, dir)); err == nil {
			return filepath.Join(hostRoot, dir)
		}
	}
	return dir
}

// Resolve applies Dir to each directory, and looks for a cgroup if none is given.
func (d Dirs) Resolve() Dirs {
	d.BPFFS, d.StateDir, d.Cgroup = Dir(d.HostRoot, d.BPFFS), Dir(d.HostRoot, d.StateDir), Dir(d.HostRoot, d.Cgroup)
	if d.Cgroup == "" {
		d.Cgroup, _ = loader.LookForCgroup() // without one, processes and pods go unseen
	}
	return d
}

// Kubelet finds the node's kubelet.
func (d Dirs) Kubelet() kubelet.Kubelet { return kubelet.Find(d.HostRoot, d.Resolve().Cgroup) }
