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

type hook struct {
	name     string
	point    ebpf.AttachType
	program  *ebpf.Program
	fallback bool // it is attached without a link
}

// hooks has the connect hooks last, so that no dial is translated before the
// programs that follow it up are in place.
func (p *Pins) hooks() []hook { return slices.Concat([]hook{p.sockops()}, p.peers(), p.connects()) }

func (p *Pins) sockops() hook {
	return hook{name: bpf.ApivipProgApivipSockops, point: ebpf.AttachCGroupSockOps, program: p.programs.ApivipSockops}
}

func (p *Pins) peers() []hook {
	return []hook{
		{name: bpf.ApivipProgApivipPeer4, point: ebpf.AttachCgroupInet4GetPeername, program: p.programs.ApivipPeer4},
		{name: bpf.ApivipProgApivipPeer6, point: ebpf.AttachCgroupInet6GetPeername, program: p.programs.ApivipPeer6},
	}
}

func (p *Pins) connects() []hook {
	return []hook{
		{name: bpf.ApivipProgApivipConnect4, point: ebpf.AttachCGroupInet4Connect, program: p.programs.ApivipConnect4},
		{name: bpf.ApivipProgApivipConnect6, point: ebpf.AttachCGroupInet6Connect, program: p.programs.ApivipConnect6},
	}
}

func (p *Pins) fallbacks() []hook {
	hooks := append(p.peers(),
		hook{name: bpf.ApivipProgApivipRoot4, point: ebpf.AttachCGroupInet4Connect, program: p.programs.ApivipRoot4},
		hook{name: bpf.ApivipProgApivipRoot6, point: ebpf.AttachCGroupInet6Connect, program: p.programs.ApivipRoot6},
	)
	for i := range hooks {
		hooks[i].fallback = true
	}
	return hooks
}

// attachAll returns the directories in which the cgroups' links are pinned.
func (p *Pins) attachAll(hooks []hook, cgroups []string) (dirs []string, err error) {
	for _, cgroup := range cgroups {
		pins, attachErr := p.attachTo(hooks, cgroup)
		if _, statErr := os.Stat(cgroup); statErr != nil && len(cgroups) > 1 {
			continue // one of several children has just gone
		}
		dirs, err = append(dirs, pins), errors.Join(err, attachErr)
	}
	return dirs, err
}

func (p *Pins) attachTo(hooks []hook, dir string) (string, error) {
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
			err = p.onCgroup(h, cgroup, pins).attach(h.program)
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
	if others := programsOn(cgroup, h.point); errors.Is(err, unix.EPERM) && len(others) > 0 {
		return fmt.Errorf("the hook is held exclusively by %s, which has to be attached with BPF_F_ALLOW_MULTI "+
			"or as a link for others to run beside it", strings.Join(others, " or "))
	}
	return err
}

// programsOn names the programs that run on a hook for this cgroup, as far as
// the kernel tells.
func programsOn(cgroup *os.File, point ebpf.AttachType) []string {
	result, err := link.QueryPrograms(link.QueryOptions{
		Target:     int(cgroup.Fd()),
		Attach:     point,
		QueryFlags: unix.BPF_F_QUERY_EFFECTIVE,
	})
	if err != nil {
		return nil
	}
	var names []string
	for _, attached := range result.Programs {
		names = append(names, fmt.Sprintf("program %q (id %d)", programName(attached.ID), attached.ID))
	}
	return names
}

func programName(id ebpf.ProgramID) string {
	program, err := ebpf.NewProgramFromID(id)
	if err != nil {
		return ""
	}
	defer program.Close()
	info, err := program.Info()
	if err != nil {
		return ""
	}
	return info.Name
}

// attachedTo returns the programs on a hook of this very cgroup.
func attachedTo(cgroup *os.File, point ebpf.AttachType) (ids []ebpf.ProgramID, err error) {
	result, err := link.QueryPrograms(link.QueryOptions{Target: int(cgroup.Fd()), Attach: point})
	if err != nil {
		return nil, err
	}
	for _, attached := range result.Programs {
		ids = append(ids, attached.ID)
	}
	return ids, nil
}
