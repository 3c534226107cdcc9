package loader

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Ordinary directories stand in for cgroups here.
func TestWalkCgroups(t *testing.T) {
	top := t.TempDir()
	for dir, pids := range map[string]string{".": "1\n", "pods": "2\n", "pods/a": "3\n", "system": "", "system/b": "4\n0\n"} {
		dir = filepath.Join(top, dir)
		err := errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte(pids), 0o600))
		if err != nil {
			t.Fatal(err)
		}
	}
	var got []string
	for members := range WalkCgroups(top, func(name string) bool { return name == "pods" }) {
		got = append(got, fmt.Sprintf("%s %v %v", strings.TrimPrefix(members.Cgroup, top), members.PIDs, members.Err))
	}
	if want := []string{" [1] <nil>", "/system [] <nil>", "/system/b [4 0] <nil>"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
