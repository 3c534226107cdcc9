package uninstall

import (
	"slices"
	"syscall"

	"github.com/apivip/apivip/controlplane/api/rootsocket"
	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/host/safefile"
	"github.com/apivip/apivip/controlplane/host/state"
)

// stateFiles asks each package that keeps files in the state directory for its own.
func stateFiles(dir string) []string {
	return slices.Concat(state.Files(dir), config.Files(dir), rootsocket.Files(dir))
}

// removeState deletes those, and the directory if that empties it.
func removeState(dir string) error {
	err := safefile.Remove(stateFiles(dir))
	_ = syscall.Rmdir(dir) // fails just when it should stay; os.Remove would take a link or a file
	return err
}
