package bootunit

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func newHost(t *testing.T) (host Host, binary string) {
	t.Helper()
	host, binary = Host{Root: t.TempDir()}, filepath.Join(t.TempDir(), "apivip")
	must(t, os.MkdirAll(host.path(filepath.Dir(Unit)), 0o755))
	must(t, os.MkdirAll(host.path(systemdRuns), 0o755))
	must(t, os.WriteFile(binary, []byte("a release"), 0o600))
	return host, binary
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func install(host Host, binary, stateDir string, flags []string) error {
	return errors.Join(host.Prepare(binary, stateDir, flags), host.Enable())
}

func files(t *testing.T, host Host) (names []string) {
	t.Helper()
	must(t, filepath.WalkDir(host.Root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, strings.TrimPrefix(path, host.Root))
		}
		return err
	}))
	return names
}

func TestInstallAndRemove(t *testing.T) {
	host, binary := newHost(t)
	must(t, install(host, binary, "/data/100% $mine", []string{"--bpffs=/sys/fs/bpf/apivip"}))
	if got, want := files(t, host), []string{Unit, unitLink, Binary, preparedUnit}; !slices.Equal(got, want) {
		t.Errorf("installed %v, want %v", got, want)
	}
	unit, err := os.ReadFile(host.path(Unit))
	must(t, err)
	if want := `ExecStart=/opt/apivip/apivip restore "--state-dir=/data/100%% $$mine" "--bpffs=/sys/fs/bpf/apivip"`; !strings.Contains(string(unit), want) {
		t.Errorf("no %s in:\n%s", want, unit)
	}

	first, err := os.Stat(host.path(Binary))
	must(t, err)
	must(t, install(host, binary, "/data", nil))
	if second, err := os.Stat(host.path(Binary)); err != nil || !os.SameFile(first, second) {
		t.Errorf("the same binary was written again: %v", err)
	}

	must(t, host.Disable())
	if got, want := files(t, host), []string{Binary, preparedUnit}; !slices.Equal(got, want) {
		t.Errorf("without the unit there is %v, want %v", got, want)
	}

	must(t, errors.Join(host.Enable(), host.Remove()))
	if left := files(t, host); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestWithoutSystemdThereIsNoUnit(t *testing.T) {
	host, binary := newHost(t)
	must(t, os.Remove(host.path(systemdRuns)))
	if err := install(host, binary, "/data", nil); err == nil || !slices.Equal(files(t, host), []string{Binary, preparedUnit}) {
		t.Errorf("Enable gives %v, and leaves %v", err, files(t, host))
	}
}

func TestTheOperatorsOwnUnitStays(t *testing.T) {
	host, binary := newHost(t)
	must(t, os.WriteFile(host.path(Unit), []byte("[Unit]\n"), 0o600))
	if err := install(host, binary, "/data", nil); err == nil || !strings.Contains(err.Error(), "not written by the agent") {
		t.Errorf("Enable gives %v", err)
	}
	must(t, errors.Join(host.Disable(), host.Remove()))
	if unit, err := os.ReadFile(host.path(Unit)); string(unit) != "[Unit]\n" {
		t.Errorf("the unit is now %q, %v", unit, err)
	}
}
