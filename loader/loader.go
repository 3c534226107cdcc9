// Package loader puts the programs and maps into the kernel, and takes them out.
//
// Everything is pinned, so nothing depends on the process that loaded it:
//
//	<bpffs>/v<layout>/maps/<map>
//	<bpffs>/v<layout>/links/<cgroup id>/<program>
//	<bpffs>/v<layout>/interfaces/<index>/<program>
//
// Open adopts the maps that it finds and clears nothing. Attach swaps this
// build's programs into the links that it finds, which the kernel does in one
// step, and makes those that are missing. Close leaves it all running. Only
// Uninstall detaches. For a change of layout, see layouts.go.
package loader

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/bpf"
	"github.com/apivip/apivip/maps"
)

// prefix starts the name of every program and map of ours.
const prefix = "apivip_"

// ErrLocked says that another process holds the pins.
var ErrLocked = errors.New("another apivip is running")

// Pins is what is pinned under one directory, with the lock that allows changing it.
type Pins struct {
	dir       string
	lock      *os.File
	maps      *maps.Maps
	programs  *ebpf.Collection
	linksMade int
	childErr  error
	egressErr error
	measured  bool // whether the programs know what a plain pod is
}

// Open checks the kernel, takes the lock on dir, adopts or makes the maps and
// loads the programs. It attaches nothing.
func Open(dir string) (*Pins, error) {
	if err := check(required); err != nil {
		return nil, err
	}
	if err := ensureBPFFS(dir); err != nil {
		return nil, err
	}
	lock, err := lockDir(dir)
	if err != nil {
		return nil, err
	}
	programs, err := load(dir)
	if err != nil {
		lock.Close()
		return nil, err
	}
	var raw bpf.ApivipMaps
	err = programs.Assign(&raw)
	p := &Pins{dir: dir, lock: lock, maps: maps.New(raw), programs: programs}
	if pins := findMaps(dir); err == nil && steersByLayout1(dir, pins) {
		err = importVIPs(pins, p.maps)
	}
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// Maps returns the maps. They are valid until Close.
func (p *Pins) Maps() *maps.Maps { return p.maps }

// Close releases the lock. Traffic goes on as it is.
func (p *Pins) Close() error {
	p.programs.Close()
	return errors.Join(p.maps.Close(), p.lock.Close())
}

func layoutDir(dir string) string { return filepath.Join(dir, fmt.Sprintf("v%d", maps.Layout)) }
func mapsDir(dir string) string   { return filepath.Join(layoutDir(dir), "maps") }
func linksDir(dir string) string  { return filepath.Join(layoutDir(dir), "links") }

func load(dir string) (*ebpf.Collection, error) {
	if err := os.MkdirAll(mapsDir(dir), 0o700); err != nil {
		return nil, err
	}
	spec, err := bpf.LoadApivip()
	if err != nil {
		return nil, err
	}
	if err := shareMaps(dir, spec); err != nil {
		return nil, err
	}
	programs, err := ebpf.NewCollectionWithOptions(spec, pinByName(dir, spec))
	if err != nil {
		return nil, fmt.Errorf("load the programs, with maps in %s: %w", mapsDir(dir), err)
	}
	return programs, nil
}

// lockDir locks the directory itself, as a BPF file system holds no plain
// files. The kernel drops the lock when its holder dies.
func lockDir(dir string) (*os.File, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		f.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, fmt.Errorf("%w: it holds the lock on %s; stop it first", ErrLocked, dir)
		}
		return nil, fmt.Errorf("lock %s: %w", dir, err)
	}
	return f, nil
}
