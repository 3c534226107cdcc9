// Package doctor looks for what would keep apivip from working on a node. It
// needs no agent and no API, and changes nothing.
//
// It works in two steps. The survey gathers facts within time limits, and records an
// error for each fact that it could not get. The checks then evaluate the facts, and do no I/O.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/apivip/apivip/controlplane/host/bootunit"
	"github.com/apivip/apivip/controlplane/host/locate"
)

// Time limits.
const (
	// stepLimit bounds one group of requests. An apiserver that has lost etcd takes 2 s to answer.
	stepLimit = 4 * time.Second
	// quickLimit bounds a dial or a DNS look-up.
	quickLimit = 2 * time.Second
	// surveyLimit is longer than all the steps together, so only a disk that hangs reaches it.
	surveyLimit = 40 * time.Second
)

// Options are the flags of `apivip doctor`.
type Options struct {
	locate.Dirs
	Config     string // empty for the last config in force
	Kubeconfig string // empty to look for credentials
	Listen     string
	InPod      bool
}

// facts is all that the survey found.
type facts struct {
	now time.Time
	installation
	kernel    kernel
	hooks     hooks
	processes processes
	boot      bootUnit
	identity  identity
	cluster   cluster
	sockets   connections
	// serviceDial is the outcome of a dial to the Service address that skips apivip's hook.
	// It is nil unless a first boot would depend on that address.
	serviceDial *answer
}

// The checks are ordered so that a cause is reported before its effects.
var checks = []struct {
	name     string
	evaluate func(*facts, *checkResult)
}{
	{"kernel", checkKernel},
	{"config", checkConfig},
	{"agent", checkAgent},
	{"cgroup", checkCgroup},
	{"hooks", checkHooks},
	{"credentials", checkCredentials},
	{"backends", checkBackends},
	{"certificates", checkCertificates},
	{"heartbeats", checkHeartbeats},
	{"first-boot", checkFirstBoot},
	{"reboot", checkReboot},
	{"bypass", checkBypass},
	{"cilium", checkCilium},
	{"mesh", checkMesh},
	{"konnectivity", checkKonnectivity},
}

// Run examines the node. What is wrong with the node is in the report, and not
// in the error.
func Run(ctx context.Context, o Options) (Report, error) {
	if _, err := os.Stat(o.HostRoot); errors.Is(err, fs.ErrNotExist) {
		return Report{}, fmt.Errorf("--host-root: %w", err)
	}
	f, err := within(ctx, surveyLimit, func(ctx context.Context) (*facts, error) { return survey(ctx, o), nil })
	if ctx.Err() != nil {
		return Report{}, context.Cause(ctx)
	}
	if err != nil {
		return Report{}, fmt.Errorf("read this node's files: %w", err)
	}
	return evaluate(f), nil
}

func survey(ctx context.Context, o Options) *facts {
	f := &facts{now: time.Now()}
	var side sync.WaitGroup
	side.Go(func() { f.kernel = surveyKernel() })

	f.installation = surveyInstallation(ctx, o)
	defer f.Close()
	f.hooks = surveyHooks(locate.Dir(o.HostRoot, o.Cgroup))
	f.processes = surveyProcesses(ctx, f.hooks)
	f.hooks.dialErr = tryVIPs(f)
	f.boot = surveyBoot(bootunit.Host{Root: o.HostRoot})
	f.identity = findIdentity(o, f.Kubelet)
	f.identity.tryPlugin(ctx)
	f.cluster = surveyCluster(ctx, f)

	side.Go(func() { f.serviceDial = dialService(ctx, f) })
	f.sockets = surveySockets(ctx, f)
	side.Wait()
	return f
}

func evaluate(f *facts) Report {
	report := Report{Result: OK, Findings: []Finding{}}
	for _, check := range checks {
		r := checkResult{Check: Check{Name: check.name, Result: OK}}
		check.evaluate(f, &r)
		report.Checks = append(report.Checks, r.Check)
		report.Findings = append(report.Findings, r.findings...)
		report.Result = worse(report.Result, r.Result)
	}
	return report
}

// within stops waiting for f when the limit is over, even if f ignores its context,
// as a credential plugin or a read of /proc may.
func within[T any](ctx context.Context, limit time.Duration, f func(context.Context) (T, error)) (T, error) {
	inner, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		value, err := f(inner)
		done <- outcome{value, err}
	}()

	const grace = time.Second / 4 // lets f return its own, more precise timeout error
	var none T
	select {
	case o := <-done:
		return o.value, o.err
	case <-ctx.Done():
		return none, ctx.Err()
	case <-time.After(limit + grace):
		return none, fmt.Errorf("no answer in %s", limit)
	}
}
