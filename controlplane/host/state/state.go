// Package state keeps the last-known-good set on disk.
//
// Each save first moves the last good content to a second file, and both are
// replaced in one step, so that no crash, full disk or damaged file takes the
// node's way back to its cluster.
package state

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/apivip/apivip/controlplane/host/disk"
	"github.com/apivip/apivip/controlplane/model"
)

const (
	currentFile  = "state.json"
	previousFile = "state.previous.json"
	// newerFile keeps what a later release wrote, which this one cannot read.
	newerFile = "state.newer.json"
)

// The other files in a state directory.
const (
	ConfigFile = "config.last-good.yaml"
	ModeFile   = "mode" // written by the operator
	SocketFile = "control.sock"
)

// Store is a state directory. It is not safe for concurrent use.
type Store struct {
	dir      string
	lastGood []byte
	newer    []byte
}

// Open reads the state directory, and changes nothing in it. The store and the
// memory are always usable: the error only tells why the memory is an older
// copy, or empty. A directory that does not exist is no error.
func Open(dir string) (*Store, model.Memory, error) {
	s := &Store{dir: dir}
	memory, err := s.read(currentFile)
	if err == nil {
		return s, memory, nil
	}
	memory, previousErr := s.read(previousFile)
	switch {
	case previousErr == nil:
		return s, memory, fmt.Errorf("%w; started from the previous copy", err)
	case errors.Is(err, fs.ErrNotExist) && errors.Is(previousErr, fs.ErrNotExist):
		return s, memory, nil
	}
	return s, memory, fmt.Errorf("%w; %w; started from the seeds", err, previousErr)
}

func (s *Store) read(name string) (model.Memory, error) {
	path := filepath.Join(s.dir, name)
	content, err := disk.Read(path)
	if err != nil {
		return model.Memory{}, err
	}
	memory, err := decode(content)
	if errors.Is(err, errNewer) && s.newer == nil {
		s.newer = content
	}
	if err != nil {
		return model.Memory{}, fmt.Errorf("cannot use %s: %w", path, err)
	}
	s.lastGood = content
	return memory, nil
}

// Save stores the memory. If it fails, what was stored before is still there.
func (s *Store) Save(memory model.Memory) error {
	content, err := encode(memory)
	if err != nil {
		return err
	}
	previous := s.lastGood
	if previous == nil {
		previous = content
	}

	err = os.MkdirAll(s.dir, 0o700)
	for _, file := range []struct {
		name    string
		content []byte
	}{{newerFile, s.newer}, {previousFile, previous}, {currentFile, content}} {
		if err == nil && file.content != nil {
			err = disk.Replace(filepath.Join(s.dir, file.name), bytes.NewReader(file.content), 0o600)
		}
	}
	if err != nil {
		return fmt.Errorf("save the last-known-good backends: %w", err)
	}
	s.lastGood, s.newer = content, nil
	return nil
}

// Files returns those of ours that are in the state directory.
func Files(dir string) (paths []string) {
	for _, name := range []string{currentFile, previousFile, newerFile, ConfigFile, ModeFile, SocketFile} {
		paths = append(paths, filepath.Join(dir, name), disk.Draft(filepath.Join(dir, name)))
	}
	return slices.DeleteFunc(paths, disk.Missing)
}

// Remove deletes our files from the state directory, and the directory if that
// empties it.
func Remove(dir string) error {
	var errs []error
	for _, path := range Files(dir) {
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	_ = syscall.Rmdir(dir) // fails just when it should stay; os.Remove would take a link or a file
	return errors.Join(errs...)
}
