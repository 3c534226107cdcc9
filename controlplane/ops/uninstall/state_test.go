package uninstall

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/apivip/apivip/controlplane/host/safefile"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// stateDir has every file that the docs name, a draft, and the extra ones.
func stateDir(t *testing.T, extra ...string) string {
	dir := t.TempDir()
	for _, name := range append(extra, "state.json", "state.previous.json", "state.newer.json",
		"config.last-good.yaml", "mode", "control.sock", "config.last-good.yaml.draft") {
		must(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}
	return dir
}

func TestRemoveState(t *testing.T) {
	dir := stateDir(t)
	must(t, removeState(dir))
	if !safefile.Missing(dir) {
		t.Error("the directory is left")
	}
	must(t, removeState(dir))
}

func TestRemoveStateTakesOnlyWhatIsOurs(t *testing.T) {
	dir, link := stateDir(t, "notes"), filepath.Join(t.TempDir(), "link")
	must(t, os.Symlink(dir, link))

	must(t, removeState(link))
	must(t, removeState(dir))
	if removeState(filepath.Join(dir, "notes")) == nil {
		t.Error("took a file for a state directory")
	}
	if left, _ := fs.Glob(os.DirFS(link), "*"); len(left) != 1 || left[0] != "notes" {
		t.Errorf("left %v, want the notes", left)
	}
}
