package loader

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// cgroupPoints are a cgroup's hooks for sockets and packets. They are more than
// this build uses, as the programs on a node may be another release's.
var cgroupPoints = []ebpf.AttachType{
	ebpf.AttachCGroupInetIngress, ebpf.AttachCGroupInetEgress, ebpf.AttachCGroupSockOps,
	ebpf.AttachCGroupInetSockCreate, ebpf.AttachCgroupInetSockRelease,
	ebpf.AttachCGroupInet4Bind, ebpf.AttachCGroupInet6Bind, ebpf.AttachCGroupInet4PostBind, ebpf.AttachCGroupInet6PostBind,
	ebpf.AttachCGroupInet4Connect, ebpf.AttachCGroupInet6Connect,
	ebpf.AttachCGroupUDP4Sendmsg, ebpf.AttachCGroupUDP6Sendmsg, ebpf.AttachCGroupUDP4Recvmsg, ebpf.AttachCGroupUDP6Recvmsg,
	ebpf.AttachCgroupInet4GetPeername, ebpf.AttachCgroupInet6GetPeername,
	ebpf.AttachCgroupInet4GetSockname, ebpf.AttachCgroupInet6GetSockname,
	ebpf.AttachCGroupGetsockopt, ebpf.AttachCGroupSetsockopt,
}

// A Leftover is one of our programs on a cgroup.
type Leftover struct {
	Name string // the kernel may cut it to 15 bytes
	// Linked says that a pinned link holds this kind of program in place.
	Linked bool
}

// Leftovers returns our programs on a cgroup and on its children.
func Leftovers(cgroup string) ([]Leftover, error) {
	found, err := leftoversOn(cgroup)
	if err != nil {
		return nil, err
	}
	children, err := Children(cgroup)
	for _, child := range children {
		more, childErr := leftoversOn(child)
		found = append(found, more...)
		if !errors.Is(childErr, os.ErrNotExist) { // a child may just have been removed
			err = errors.Join(err, childErr)
		}
	}
	return found, err
}

func leftoversOn(dir string) (found []Leftover, err error) {
	cgroup, _, err := openCgroup(dir)
	if err != nil {
		return nil, err
	}
	defer cgroup.Close()
	for _, point := range cgroupPoints {
		attached, err := attachedTo(cgroup, point)
		if errors.Is(err, unix.EINVAL) {
			continue // this kernel has no such hook
		}
		if err != nil {
			return nil, fmt.Errorf("list the programs on %s: %w", dir, err)
		}
		for _, id := range attached {
			if name := programName(id); strings.HasPrefix(name, prefix) {
				linked := slices.ContainsFunc(append(new(Pins).connects(), new(Pins).sockops()), func(h hook) bool { return strings.HasPrefix(h.name, name) })
				found = append(found, Leftover{Name: name, Linked: linked})
			}
		}
	}
	return found, nil
}

// HasPins reports whether dir holds a pin of ours, of any layout.
func HasPins(dir string) (found bool) {
	for _, layout := range numbered(dir, "v") {
		_ = filepath.WalkDir(layout, func(_ string, entry fs.DirEntry, err error) error { // it returns no error
			found = found || err == nil && strings.HasPrefix(entry.Name(), prefix)
			return nil
		})
	}
	return found
}
