package lab

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

const ballastFile = "ballast"

// LimitDisk puts StateDir on a small file system of its own, so that it can be
// filled. That hides what it held.
func (m *Machine) LimitDisk() {
	m.lab.t.Helper()
	m.lab.check(unix.Mount("apivip-lab", m.StateDir, "tmpfs", 0, "size=256k,mode=0700"), "limit the disk of %s", m)
}

// FillDisk leaves no room in StateDir. It needs LimitDisk.
func (m *Machine) FillDisk() time.Time {
	m.lab.t.Helper()
	err := os.WriteFile(filepath.Join(m.StateDir, ballastFile), make([]byte, 1<<20), 0o600)
	if !errors.Is(err, unix.ENOSPC) {
		m.lab.t.Fatalf("fill the disk of %s: got %v; was it limited?", m, err)
	}
	return m.lab.Notef("%s: disk full", m)
}

// FreeDisk undoes FillDisk.
func (m *Machine) FreeDisk() time.Time {
	m.lab.t.Helper()
	m.lab.check(os.Remove(filepath.Join(m.StateDir, ballastFile)), "free the disk of %s", m)
	return m.lab.Notef("%s: disk has room", m)
}
