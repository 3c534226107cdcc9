package doctor

import (
	"os"
	"path/filepath"

	"github.com/apivip/apivip/controlplane/disk"
)

// host is where the node's file system is seen: /, or /proc/1/root from a pod.
type host string

func (h host) read(name string) ([]byte, error) { return disk.ReadIn(string(h), name) }

// locate returns the path to one of apivip's directories. The agent's pod has
// them mounted; any other pod finds them among the host's files.
func (h host) locate(dir string) string {
	if _, err := os.Stat(dir); err != nil {
		if _, err := os.Stat(filepath.Join(string(h), dir)); err == nil {
			return filepath.Join(string(h), dir)
		}
	}
	return dir
}
