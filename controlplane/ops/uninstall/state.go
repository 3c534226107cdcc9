package uninstall

import (
	"slices"
	"syscall"

	"github.com/apivip/apivip/controlplane/api/rootsocket"
	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/host/safefile"
	"github.com/apivip/apivip/controlplane/host/state"
)

// stateFiles asks each package that keeps files in the state directory for the paths of its files.
func stateFiles(dir string) []string {
	return slices.Concat(state.Files(dir), config.Files(dir), rootsocket.Files(dir))
}

// removeState deletes the state files, and then the directory if it is empty.
func removeState(dir string) error {
	err := safefile.Remove(stateFiles(dir))
	_ = syscall.Rmdir(dir) // fails unless it is an empty directory; os.Remove would also delete a link or a file
	return err
}
