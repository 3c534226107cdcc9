package pinned

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/apivip/apivip/controlplane/host/kubelet"
	"github.com/apivip/apivip/loader"
)

// Locate returns the path to a directory of an existing installation, and is the
// rule for every command that looks for one. The directory is where the flag says,
// as it is for the agent, whose pod has it mounted. Only if it is not there is it
// looked for under the host's root, where any other pod finds it.
func Locate(hostRoot, dir string) string {
	if _, err := os.Stat(dir); dir != "" && errors.Is(err, fs.ErrNotExist) {
		if _, err := os.Stat(filepath.Join(hostRoot, dir)); err == nil {
			return filepath.Join(hostRoot, dir)
		}
	}
	return dir
}

// located applies Locate to each directory, and looks for a cgroup if none is given.
func (n Node) located() Node {
	n.BPFFS, n.StateDir, n.Cgroup = Locate(n.HostRoot, n.BPFFS), Locate(n.HostRoot, n.StateDir), Locate(n.HostRoot, n.Cgroup)
	if n.Cgroup == "" {
		n.Cgroup, _ = loader.LookForCgroup() // without one, processes and pods go unseen
	}
	return n
}

// Kubelet finds the node's.
func (n Node) Kubelet() kubelet.Kubelet { return kubelet.Find(n.HostRoot, n.located().Cgroup) }
