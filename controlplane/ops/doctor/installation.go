package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/host/locate"
	"github.com/apivip/apivip/controlplane/host/state"
	"github.com/apivip/apivip/controlplane/kernel/routes"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/maps"
)

// installation is what there is of apivip on the node. It may be nothing.
type installation struct {
	config       config.Config // always usable
	configOrigin string
	configErr    error  // of the file that was asked for
	overrideFile string // empty if there is none

	memory   model.Memory
	stateErr error

	maps    *maps.Maps // nil without pins; closed after the survey
	routes  []model.Route
	pinsErr error // nil if nothing is pinned

	agent    *status.Report // nil if none answers
	agentErr error
}

func surveyInstallation(ctx context.Context, o Options) installation {
	var in installation
	in.readState(locate.Dir(o.HostRoot, o.StateDir), o)
	in.config.Settings = in.config.Settings.Recalling(in.memory)

	var err error
	if in.maps, err = loader.Inspect(locate.Dir(o.HostRoot, o.BPFFS)); err == nil {
		in.routes, err = routes.Routes(in.maps)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		in.pinsErr = err
	}

	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	report, err := status.Fetch(ctx, o.Listen)
	if in.agentErr = err; err == nil {
		in.agent = &report
	}
	if in.agent != nil && in.maps == nil && in.pinsErr == nil {
		in.pinsErr = fmt.Errorf("the agent's BPF maps are not in %s: pass the --bpffs that the agent runs with", o.BPFFS)
	}
	return in
}

func (in *installation) readState(dir string, o Options) {
	var storedErr, memoryErr error
	in.config, storedErr = config.Stored(dir)
	_, in.memory, memoryErr = state.Open(dir)
	in.stateErr = errors.Join(storedErr, memoryErr)

	in.configOrigin = "the defaults"
	if _, err := os.Stat(filepath.Join(dir, config.LastGoodFile)); err == nil {
		in.configOrigin = "the last good config"
	}
	if _, err := os.Stat(filepath.Join(dir, config.ModeFile)); err == nil {
		in.overrideFile = filepath.Join(o.StateDir, config.ModeFile)
	}
	if o.Config == "" {
		return
	}
	asked, err := config.Load(o.Config)
	if in.configErr = err; err != nil {
		return
	}
	if in.overrideFile != "" {
		asked.Settings.Mode = in.config.Settings.Mode
	}
	in.config, in.configOrigin = asked, o.Config
}

func (in *installation) installed() bool {
	return in.agent != nil || len(in.routes) > 0 || len(in.memory.Backends) > 0
}

// stateHidden says that the config and the memory are blanks, and not the node's.
func (in *installation) stateHidden() bool { return errors.Is(in.stateErr, fs.ErrPermission) }

func checkConfig(f *facts, r *checkResult) {
	if f.configErr != nil {
		r.find(problem.ConfigInvalid, fmt.Sprintf("%v; the other checks used %s", f.configErr, f.configOrigin))
	}
	if f.stateHidden() {
		r.skip("the state directory " + needsRoot)
		return
	}
	r.say("%s: mode %s, attach %s, %s", f.configOrigin, f.config.Settings.Mode, f.config.Attach, count(len(f.config.Seeds), "seed"))
	if f.stateErr != nil {
		r.find(problem.StateDamaged, f.stateErr.Error())
	}
	if f.overrideFile != "" && f.agent == nil { // an agent says so itself
		r.find(problem.ModeOverride.About(f.overrideFile), f.overrideFile+" overrides the config's mode")
	}
}

func checkAgent(f *facts, r *checkResult) {
	switch {
	case f.agent != nil && f.agent.Ready:
		r.say("%s is ready, in mode %s%s", f.agent.Version, f.agent.Mode, wouldAdopt(f.agent.Endpoints))
	case f.agent != nil:
		r.say("%s is not ready", f.agent.Version)
		r.find(problem.AgentUnready, "the agent says: "+f.agent.Reason)
	case f.installed():
		r.say("no agent answers")
		r.find(problem.AgentDown,
			fmt.Sprintf("%v. Nothing moves connections off a bad backend, and dials go through kube-proxy where there is one", f.agentErr))
	case f.stateHidden() || f.pinsErr != nil:
		r.skip("no agent answers, and it is not known whether one is installed")
	default:
		r.say("not installed on this node")
	}
	if f.agent != nil {
		for _, warning := range f.agent.Warnings {
			r.find(problem.Problem{Code: warning.Code, Level: Warning, Subject: warning.Subject, Remedy: warning.Remedy}, warning.Message)
		}
	}
}

// wouldAdopt returns the end of a sentence about an agent in mode observe, or nothing.
func wouldAdopt(endpoints []status.Endpoint) (text string) {
	for _, e := range endpoints {
		if e.WouldAdopt {
			text += fmt.Sprintf("; it would adopt %s", e.Address)
		}
	}
	return text
}
