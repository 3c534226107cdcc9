package kubeconfig

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
)

func TestAccessListIsKeptAndNotInherited(t *testing.T) {
	const accessList = "system.posix_acl_access"
	r := newRig(t)
	// As the kernel takes it: a version, and then the owner, the user 7, the group, the mask and others.
	list := binary.LittleEndian.AppendUint32(nil, 2)
	for _, entry := range []uint64{0x01 | 6<<16, 0x02 | 4<<16 | 7<<32, 0x04, 0x10 | 4<<16, 0x20} {
		list = binary.LittleEndian.AppendUint64(list, entry)
	}
	with, without := r.file("with"), r.file("without")
	check(t, errors.Join(syscall.Setxattr(with, accessList, list, 0), syscall.Setxattr(r.dir, "system.posix_acl_default", list, 0)))
	check(t, r.point(false, with, without))
	for path, want := range map[string]bool{with: true, without: false} {
		_, err := syscall.Getxattr(path, accessList, nil)
		same(t, "whether "+path+" has a list", err == nil, want)
	}
}

// Each step fails in turn: once with an error, and once as a crash that cleans nothing up.
func TestAgainAfterAFailureAtEachStep(t *testing.T) {
	r := newRig(t)
	paths := []string{r.file("a"), r.file("b")}
	restore := func(files map[string]string) {
		for name, content := range files {
			_, content, _ = strings.Cut(content, " ")
			put(t, filepath.Join(r.dir, name), content)
		}
	}
	for _, edit := range []func(*file) error{func(f *file) error { return f.point("ours", vip4) }, (*file).revert} {
		var steps []string
		start := r.snapshot()
		must(rewrite(t.Context(), paths, func(step string) error { steps = append(steps, step); return nil }, edit))
		want := r.snapshot()
		if len(steps) != 3*len(paths) || want["a"] == start["a"] {
			t.Fatalf("nothing was done in the steps %q", steps)
		}

		for i, step := range steps {
			restore(start)
			var crashed map[string]string
			left := i
			_, err := rewrite(t.Context(), paths, func(string) error {
				if left--; left >= 0 {
					return nil
				}
				crashed = r.snapshot()
				return syscall.ENOSPC
			}, edit)
			wantError(t, err, step+": no space left")
			same(t, "the number of files after a failure to "+step, len(r.snapshot()), len(paths))
			for name := range start {
				replacing := i > slices.Index(steps, "replace it")
				if crashed[name] != start[name] && (!replacing || crashed[name] != want[name]) {
					t.Errorf("before step %d, %s, %s is:\n%s", i, step, name, crashed[name])
				}
			}
			must(rewrite(t.Context(), paths, noHook, edit))
			same(t, "after a failure to "+step, r.snapshot(), want)

			restore(crashed)
			must(rewrite(t.Context(), paths, noHook, edit))
			same(t, "after a crash before "+step, r.snapshot(), want)
		}
	}
}

func TestAnotherProgramsWriteIsKept(t *testing.T) {
	r := newRig(t)
	path := r.file("config")
	_, err := rewrite(t.Context(), []string{path}, func(string) error {
		put(t, path, "theirs")
		return nil
	}, func(f *file) error { return r.Node.point(t.Context(), f, false) })
	wantError(t, err, "changed it meanwhile")
	same(t, "the file", string(must(os.ReadFile(path))), "theirs")
}

func TestRunsAtOnce(t *testing.T) {
	r := newRig(t)
	check(t, r.point(false, r.file("a"), r.file("b")))
	want, paths := r.snapshot(), []string{r.file("a"), r.file("b")}
	var runs sync.WaitGroup
	for range 8 {
		runs.Go(func() {
			if err := r.point(false, paths...); err != nil {
				t.Error(err)
			}
		})
	}
	runs.Wait()
	same(t, "the files", r.snapshot(), want)
}
