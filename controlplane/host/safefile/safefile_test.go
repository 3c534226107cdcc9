package safefile

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
)

func replace(t *testing.T, path, content string, mode os.FileMode) {
	t.Helper()
	if err := Replace(path, strings.NewReader(content), mode); err != nil {
		t.Fatal(err)
	}
}

// expect checks a private file, which should be alone in its directory.
func expect(t *testing.T, path, want string) {
	t.Helper()
	if got, err := Read(path); err != nil || string(got) != want {
		t.Fatalf("read %.20q, %v; want %.20q", got, err, want)
	}
	if info, _ := os.Stat(path); info.Mode() != 0o600 {
		t.Errorf("the mode is %s", info.Mode())
	}
	if entries, _ := os.ReadDir(filepath.Dir(path)); len(entries) != 1 {
		t.Errorf("the directory holds %v", entries)
	}
}

func TestReadStopsAtTheLimit(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	full := strings.Repeat("x", 1<<20)
	replace(t, path, full, 0o600)
	expect(t, path, full)

	replace(t, path, full+"x", 0o600)
	if _, err := Read(path); err == nil || !strings.Contains(err.Error(), path+" is larger than the limit") {
		t.Errorf("got %v", err)
	}
}

func TestFailedReplaceKeepsTheOldContent(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	replace(t, path, "old", 0o600)
	cutShort := io.MultiReader(strings.NewReader("ne"), iotest.ErrReader(syscall.ENOSPC))
	if err := Replace(path, cutShort, 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("got %v", err)
	}
	expect(t, path, "old")
}

func TestReplaceTakesNothingFromAStrayDraft(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	replace(t, Draft(path), "left by a crash", 0o700)
	replace(t, path, "new", 0o600)
	expect(t, path, "new")
}

func TestFailedPrepareLeavesNoDraft(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	replace(t, path, "old", 0o600)
	if err := Prepare(path, iotest.ErrReader(syscall.ENOSPC)); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("got %v", err)
	}
	expect(t, path, "old")
}

func TestPrepareRefusesALink(t *testing.T) {
	other, path := filepath.Join(t.TempDir(), "other"), filepath.Join(t.TempDir(), "file")
	replace(t, other, "someone else's", 0o755)
	if err := os.Symlink(other, path); err != nil {
		t.Fatal(err)
	}
	if err := Prepare(path, strings.NewReader("new")); !errors.Is(err, syscall.ELOOP) {
		t.Errorf("got %v", err)
	}
}
