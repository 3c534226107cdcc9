package loader

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/bpf"
)

// A hook is a place in the kernel, and the name of our program for it.
type hook struct {
	name     string
	point    ebpf.AttachType
	fallback bool // it is attached without a link
}

var (
	sockops = []hook{{name: bpf.ApivipProgApivipSockops, point: ebpf.AttachCGroupSockOps}}
	egress  = []hook{{name: bpf.ApivipProgApivipEgress, point: ebpf.AttachCGroupInetEgress}}
	peers   = []hook{
		{name: bpf.ApivipProgApivipPeer4, point: ebpf.AttachCgroupInet4GetPeername},
		{name: bpf.ApivipProgApivipPeer6, point: ebpf.AttachCgroupInet6GetPeername},
	}
	connects = []hook{
		{name: bpf.ApivipProgApivipConnect4, point: ebpf.AttachCGroupInet4Connect},
		{name: bpf.ApivipProgApivipConnect6, point: ebpf.AttachCGroupInet6Connect},
	}
	// socketHooks has the connect hooks last, so that no dial is translated before the
	// programs that follow it up are in place.
	socketHooks = slices.Concat(sockops, peers, connects)

	fallbacks = []hook{
		{bpf.ApivipProgApivipPeer4, ebpf.AttachCgroupInet4GetPeername, true},
		{bpf.ApivipProgApivipPeer6, ebpf.AttachCgroupInet6GetPeername, true},
		{bpf.ApivipProgApivipRoot4, ebpf.AttachCGroupInet4Connect, true},
		{bpf.ApivipProgApivipRoot6, ebpf.AttachCGroupInet6Connect, true},
	}
)

// attachAll returns the directories in which the cgroups' links are pinned.
func (p *Pins) attachAll(hooks []hook, programs map[string]*ebpf.Program, cgroups []string) (dirs []string, err error) {
	for _, cgroup := range cgroups {
		pins, attachErr := p.attachTo(hooks, programs, cgroup)
		if _, statErr := os.Stat(cgroup); statErr != nil && len(cgroups) > 1 {
			continue // one of several children has just gone
		}
		dirs, err = append(dirs, pins), errors.Join(err, attachErr)
	}
	return dirs, err
}

func (p *Pins) attachTo(hooks []hook, programs map[string]*ebpf.Program, dir string) (string, error) {
	cgroup, id, err := openCgroup(dir)
	if err != nil {
		return "", err
	}
	defer cgroup.Close()

	pins := filepath.Join(linksDir(p.dir), strconv.FormatUint(id, 10))
	if err := os.MkdirAll(pins, 0o700); err != nil {
		return "", err
	}
	for _, h := range hooks {
		above := overridableAbove(dir, h.point)
		if above != "" {
			err = fmt.Errorf("that would switch off the program on %s, which is attached with BPF_F_ALLOW_OVERRIDE: have its owner use BPF_F_ALLOW_MULTI or a link", above)
		} else {
			err = p.onCgroup(h, cgroup, pins).attach(programs[h.name])
		}
		if err != nil {
			return pins, fmt.Errorf("attach %s to %s: %w", h.name, dir, err)
		}
	}
	return pins, nil
}

// onCgroup returns a hook's attachment to a cgroup whose pins are in dir.
func (p *Pins) onCgroup(h hook, cgroup *os.File, dir string) attachment {
	pin := filepath.Join(dir, h.name)
	if h.fallback {
		return fallback{hook: h, record: pin + fallbackMark, cgroup: cgroup}
	}
	return pinnedLink{pin: pin, create: func(program *ebpf.Program) (link.Link, error) {
		fresh, err := link.AttachRawLink(link.RawLinkOptions{Target: int(cgroup.Fd()), Program: program, Attach: h.point})
		if err != nil {
			return nil, h.explain(cgroup, err)
		}
		p.linksMade++
		return fresh, nil
	}}
}

// LinksMade counts the links that Attach found missing. Sockets that connected
// while a link was missing are not in the index.
func (p *Pins) LinksMade() int { return p.linksMade }

// explain names the program that is in the way of an attachment.
func (h hook) explain(cgroup *os.File, err error) error {
	others, _ := programsAt(int(cgroup.Fd()), h.point, unix.BPF_F_QUERY_EFFECTIVE) // without them, err has to do
	if !errors.Is(err, unix.EPERM) || len(others) == 0 {
		return err
	}
	var names []string
	for _, other := range others {
		names = append(names, fmt.Sprintf("program %q (id %d)", other.name, other.id))
	}
	return fmt.Errorf("the hook is held exclusively by %s, which has to be attached with BPF_F_ALLOW_MULTI "+
		"or as a link for others to run beside it", strings.Join(names, " or "))
}
