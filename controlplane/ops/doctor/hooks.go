package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/apivip/apivip/controlplane/host/bootunit"
	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/kernel/routes"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
	"github.com/apivip/apivip/loader"
)

// errUntried means that a dial from this process would prove nothing.
var errUntried = errors.New("no dial was tried, because this process's dials are not steered")

// hooks is the cgroup above the node's processes, and what is attached around it.
type hooks struct {
	cgroup    string // empty if there is none to use
	cgroupErr error
	unmounted bool // cgroup v2 is mounted nowhere, which the agent would fix
	children  []string

	near     []loader.Occupant   // on the cgroup and its children
	above    []loader.Occupant   // on its ancestors
	unhooked map[string][]string // by cgroup, the hooks with no program of ours
	queryErr error

	dialErr error // of a real dial to each VIP
}

func surveyHooks(cgroup string) hooks {
	var err error
	if cgroup == "" {
		cgroup, err = loader.LookForCgroup()
		if err != nil {
			return hooks{cgroupErr: err, unmounted: !errors.Is(err, loader.ErrPrivateCgroup)}
		}
	}
	if _, err := loader.CgroupID(cgroup); err != nil {
		return hooks{cgroupErr: err}
	}

	h := hooks{cgroup: cgroup, unhooked: map[string][]string{}}
	query := func(dir string) []loader.Occupant {
		others, unhooked, err := loader.Occupants(dir)
		h.unhooked[dir] = unhooked
		if h.queryErr == nil && !errors.Is(err, fs.ErrNotExist) { // cgroups come and go
			h.queryErr = err
		}
		return others
	}
	h.children, h.queryErr = loader.Children(cgroup)
	for _, dir := range append([]string{cgroup}, h.children...) {
		h.near = append(h.near, query(dir)...)
	}
	for _, dir := range loader.Above(cgroup) {
		h.above = append(h.above, query(dir)...)
	}
	return h
}

// targets returns the cgroups that the config attaches to.
func (f *facts) targets() []string {
	if f.Config.Attach == config.AttachChildren {
		return f.hooks.children
	}
	return []string{f.hooks.cgroup}
}

// misses reports whether the hooks miss a process, because they are attached only below its cgroup.
func (f *facts) misses(p process) bool {
	return f.Config.Attach == config.AttachChildren && p.cgroup == f.hooks.cgroup
}

func (f *facts) hasVIPs() bool {
	return slices.ContainsFunc(f.Routes, func(r model.Route) bool { return len(r.Node) > 0 })
}

// tryVIPs dials each VIP, as the agent does to decide whether it is ready.
func tryVIPs(f *facts) error {
	if !f.hasVIPs() || !slices.ContainsFunc(f.processes.all, func(p process) bool { return p.pid == os.Getpid() && !f.misses(p) }) {
		return errUntried
	}
	path, err := routes.New(f.Maps)
	if err != nil {
		return err
	}
	if err := path.Verify(); !errors.Is(err, routes.ErrNothingToTry) {
		return err
	}
	return errUntried
}

func checkCgroup(f *facts, r *checkResult) {
	switch h := f.hooks; {
	case h.unmounted:
		r.skip("%v; the agent would mount it", h.cgroupErr)
		return
	case errors.Is(h.cgroupErr, fs.ErrPermission):
		r.skip(needsRoot)
		return
	case h.cgroupErr != nil:
		r.say("none can be used")
		r.find(problem.CgroupUnusable, h.cgroupErr.Error())
		return
	}
	r.say("%s", f.hooks.cgroup)
	if f.processes.err != nil {
		r.skip("%v", f.processes.err)
		return
	}
	if !f.processes.holdsUs {
		r.find(problem.CgroupMisses.About(f.hooks.cgroup),
			f.hooks.cgroup+" does not contain this process, so the VIPs would not work for all of the node's processes")
	}
	if missed := f.processes.where(func(p process) bool { return f.misses(p) && p.pid != os.Getpid() }); len(missed) > 0 {
		r.find(problem.RootCgroupUsed.About("attach"), "with attach: children no VIP works for the processes in the root cgroup itself: "+some(missed))
	}
}

func checkHooks(f *facts, r *checkResult) {
	switch {
	case f.kernel.unprivileged():
		r.skip(needsRoot)
		return
	case f.hooks.cgroup == "":
		r.skip("there is no cgroup to look at")
		return
	case f.hooks.queryErr != nil:
		r.skip("%v", f.hooks.queryErr)
		return
	}
	blocked := checkOccupants(f, r)
	switch {
	case f.PinsErr != nil:
		r.skip("%v", f.PinsErr)
	case f.hasVIPs():
		checkAttached(f, r)
		checkKubeletRoute(f, r)
	case f.kubeletVIP().IsValid():
		r.say("no VIP is in the kernel")
		r.find(problem.VIPsNotRestored.About(bootunit.Binary),
			fmt.Sprintf("%s names %s, and the kernel has no VIP", f.identity.kubelet.Path, f.kubeletVIP()))
	case blocked:
		r.say("held by another program")
	default:
		r.say("free for apivip, which has no VIP here")
	}
}

func checkKubeletRoute(f *facts, r *checkResult) {
	vip, addresses := f.kubeletVIP(), f.kubeletAddresses()
	if !vip.IsValid() || slices.ContainsFunc(f.Routes, func(r model.Route) bool { return slices.Contains(addresses, r.VIP) && len(r.Node) > 0 }) {
		return
	}
	found := problem.VIPMissing
	if !slices.Contains(f.Config.Settings.VIPs(f.serviceAddresses()), vip) {
		found = problem.VIPNotConfigured
	}
	r.say("kubelet's VIP is missing")
	r.find(found.About(vip), fmt.Sprintf("%s names %s, and the kernel has no backend for that VIP", f.identity.kubelet.Path, vip))
}

func checkOccupants(f *facts, r *checkResult) (blocked bool) {
	var sharing []string
	for i, o := range slices.Concat(f.hooks.near, f.hooks.above) {
		near := i < len(f.hooks.near)
		name := fmt.Sprintf("%q (id %d) on %s of %s", o.Name, o.ID, o.Hook, o.Cgroup)
		switch {
		case o.Alone && (!near || o.Cgroup == f.hooks.cgroup || slices.Contains(f.targets(), o.Cgroup)):
			blocked = true
			r.find(problem.HookBlocked.About(o.ID), "the program "+name+" does not share its hook, so apivip cannot attach")
		case near && !isCilium(o) && (o.Hook == "connect4" || o.Hook == "connect6"):
			sharing = append(sharing, name)
		}
	}
	if len(sharing) > 0 {
		r.find(problem.HookShared, "other programs see each dial too: "+some(sharing))
	}
	return blocked
}

func checkAttached(f *facts, r *checkResult) {
	var bare []string
	// Hooks on the root cgroup cover its children too, whichever config attached them.
	if len(f.hooks.unhooked[f.hooks.cgroup]) > 0 {
		for _, dir := range f.targets() {
			if hooks := f.hooks.unhooked[dir]; len(hooks) > 0 {
				bare = append(bare, fmt.Sprintf("%s (%s)", dir, some(hooks)))
			}
		}
	}
	switch err := f.hooks.dialErr; {
	case len(bare) > 0:
		r.say("not attached")
		r.find(problem.HookDetached, "the VIPs are in the kernel, but apivip's programs are missing from "+some(bare))
	case errors.Is(err, errUntried):
		r.skip("attached; %v", err)
	case err != nil:
		r.say("attached, but a dial to a VIP is not steered")
		r.find(problem.VIPUntranslated, err.Error())
	default:
		r.say("attached, and a dial to each VIP is steered")
	}
}
