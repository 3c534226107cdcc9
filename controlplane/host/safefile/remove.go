package safefile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// Missing reports whether a path is known to name nothing, not even a broken link.
func Missing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// Existing returns those of the named files in dir that exist, and their drafts.
func Existing(dir string, names ...string) (paths []string) {
	for _, name := range names {
		path := filepath.Join(dir, name)
		paths = append(paths, path, Draft(path))
	}
	return slices.DeleteFunc(paths, Missing)
}

// Remove deletes files. One that is gone already is no error.
func Remove(paths []string) error {
	var errs []error
	for _, path := range paths {
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
