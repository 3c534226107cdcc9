// Package state keeps the last-known-good set on disk.
//
// Each save first moves the last good content to a second file, and both are
// replaced in one step, so that the node can still find its cluster after a crash, a
// full disk or a damaged file.
package state

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/apivip/apivip/controlplane/host/safefile"
	"github.com/apivip/apivip/controlplane/model"
)

const (
	currentFile  = "state.json"
	previousFile = "state.previous.json"
	// newerFile keeps what a later release wrote, which this one cannot read.
	newerFile = "state.newer.json"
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
	content, err := safefile.Read(path)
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
			err = safefile.Replace(filepath.Join(s.dir, file.name), bytes.NewReader(file.content), 0o600)
		}
	}
	if err != nil {
		return fmt.Errorf("save the last-known-good backends: %w", err)
	}
	s.lastGood, s.newer = content, nil
	return nil
}

// Files returns the files that this package has written in the state directory.
func Files(dir string) []string { return safefile.Existing(dir, currentFile, previousFile, newerFile) }
