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
	name    string
	point   ebpf.AttachType
	program *ebpf.Program
}

// hooks has the connect hooks last, so that no dial is translated before the
// programs that follow it up are in place.
func (p *Pins) hooks() []hook {
	return []hook{
		{bpf.ApivipProgApivipSockops, ebpf.AttachCGroupSockOps, p.programs.ApivipSockops},
		{bpf.ApivipProgApivipPeer4, ebpf.AttachCgroupInet4GetPeername, p.programs.ApivipPeer4},
		{bpf.ApivipProgApivipPeer6, ebpf.AttachCgroupInet6GetPeername, p.programs.ApivipPeer6},
		{bpf.ApivipProgApivipConnect4, ebpf.AttachCGroupInet4Connect, p.programs.ApivipConnect4},
		{bpf.ApivipProgApivipConnect6, ebpf.AttachCGroupInet6Connect, p.programs.ApivipConnect6},
	}
}

// Attach makes this build's programs run for these cgroups and all below them.
// Once they do, it drops our links on any other cgroup.
func (p *Pins) Attach(cgroups ...string) error {
	if len(cgroups) == 0 {
		return errors.New("there is no cgroup to attach to")
	}
	kept, err := p.attachAll(p.hooks(), cgroups)
	if err != nil {
		return err
	}
	for _, dir := range numbered(linksDir(p.dir), "") {
		if !slices.Contains(kept, dir) {
			err = errors.Join(err, removePins(dir))
		}
	}
	return err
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
		if err := h.attach(cgroup, filepath.Join(pins, h.name)); err != nil {
			return "", fmt.Errorf("attach %s to %s: %w", h.name, dir, err)
		}
	}
	return pins, nil
}

func (h hook) attach(cgroup *os.File, pin string) error {
	err := h.update(pin)
	switch {
	case errors.Is(err, unix.ENOLINK): // someone detached it
		if err := os.Remove(pin); err != nil {
			return err
		}
	case !errors.Is(err, os.ErrNotExist):
		return err
	}

	if above := overridableAbove(cgroup.Name(), h.point); above != "" {
		return fmt.Errorf("that would switch off the program on %s, which is attached with BPF_F_ALLOW_OVERRIDE", above)
	}
	// Otherwise a link never displaces another program, and no other can displace it.
	fresh, err := link.AttachRawLink(link.RawLinkOptions{Target: int(cgroup.Fd()), Program: h.program, Attach: h.point})
	if errors.Is(err, unix.EPERM) {
		if others := programsOn(cgroup, h.point); len(others) > 0 {
			return fmt.Errorf("the hook is held exclusively by %s, which has to be attached with BPF_F_ALLOW_MULTI "+
				"or as a link for others to run beside it", strings.Join(others, " or "))
		}
	}
	if err != nil {
		return err
	}
	defer fresh.Close()
	return fresh.Pin(pin)
}

func (h hook) update(pin string) error {
	pinned, err := link.LoadPinnedLink(pin, nil)
	if err != nil {
		return err
	}
	defer pinned.Close()
	return pinned.Update(h.program)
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
