package loader

import (
	"io/fs"
	"iter"
	"path/filepath"
)

// Members is the processes that are directly in one cgroup.
type Members struct {
	Cgroup string
	PIDs   []int // as Processes returns them
	// Err is why they could not be listed. Cgroups come and go, so fs.ErrNotExist is normal.
	Err error
}

// WalkCgroups yields a cgroup and every cgroup below it. If skip is not nil, the walk leaves
// out each cgroup whose name it matches, with all of that cgroup's descendants.
func WalkCgroups(top string, skip func(name string) bool) iter.Seq[Members] {
	return func(yield func(Members) bool) {
		// The slash makes the walk follow a path such as /proc/1/root/sys/fs/cgroup.
		start := top + "/"
		_ = filepath.WalkDir(start, func(dir string, entry fs.DirEntry, err error) error { // every error is yielded
			members := Members{Cgroup: filepath.Clean(dir), Err: err}
			switch {
			case err != nil:
			case !entry.IsDir():
				return nil
			case skip != nil && dir != start && skip(entry.Name()):
				return fs.SkipDir
			default:
				members.PIDs, members.Err = Processes(dir)
			}
			if !yield(members) {
				return fs.SkipAll
			}
			return nil
		})
	}
}
