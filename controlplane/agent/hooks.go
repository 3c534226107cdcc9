package agent

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/loader"
)

const (
	verifyEvery = 30 * time.Second
	verifyRetry = time.Second
)

// hooks keeps the programs attached, and knows whether they work. A fault here
// does not end the agent: it stays up to say why it is not ready.
type hooks struct {
	agent *agent
	again mailbox[struct{}]

	mu      sync.Mutex // guards what follows
	cgroup  string     // once attached
	problem error
}

func newHooks(a *agent) *hooks {
	return &hooks{agent: a, again: newMailbox[struct{}](), problem: errors.New("starting")}
}

// recheck is for the loop, when the set of VIPs has changed.
func (h *hooks) recheck() { h.again.put(struct{}{}) }

func (h *hooks) state() (cgroup string, problem error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.cgroup, h.problem
}

func (h *hooks) keep(ctx context.Context) {
	for {
		pause := verifyEvery
		if h.agent.latest.Load().Mode != model.Observe && h.check() != nil {
			pause = verifyRetry
		}
		select {
		case <-ctx.Done():
			return
		case <-h.again:
		case <-time.After(pause):
		}
	}
}

func (h *hooks) check() error {
	a := h.agent
	cgroup, before := h.state()
	err := a.datapath.Renew()
	if err == nil && before != nil { // at the start, and in case someone detached them
		cgroup, err = h.attach()
	}
	if err == nil {
		err = a.datapath.Verify()
	}

	switch {
	case err == nil && before != nil:
		a.Log.Info("ready: dials to the VIPs are translated", "cgroup", cgroup)
	case err != nil && (before == nil || before.Error() != err.Error()):
		a.Log.Warn("not ready", "reason", err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.cgroup, h.problem = cgroup, err
	return err
}

func (h *hooks) attach() (cgroup string, err error) {
	if cgroup = h.agent.Cgroup; cgroup == "" {
		if cgroup, err = loader.FindCgroup(); err != nil {
			return "", err
		}
	}
	return cgroup, h.agent.pins.Attach(cgroup)
}
