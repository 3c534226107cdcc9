package uninstall

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/host/locate"
)

// After a reboot there are no pins, and kubelet may be waiting for a VIP that only these files name.
func TestDamagedFilesStopTheRemoval(t *testing.T) {
	for _, name := range []string{"state.json", config.LastGoodFile} {
		n := installation{locate.Dirs{StateDir: t.TempDir(), BPFFS: t.TempDir(), Cgroup: t.TempDir(), HostRoot: t.TempDir()}}
		if err := n.checkDependents(t.Context()); err != nil {
			t.Fatalf("with no files: %v", err)
		}
		if err := os.WriteFile(filepath.Join(n.StateDir, name), []byte("{"), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := n.checkDependents(t.Context()); err == nil || !strings.Contains(err.Error(), "cannot tell which addresses are VIPs") {
			t.Errorf("with %s cut short: got %v", name, err)
		}
	}
}
