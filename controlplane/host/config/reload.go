package config

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"
	"reflect"
	"time"

	"github.com/apivip/apivip/controlplane/host/clock"
	"github.com/apivip/apivip/controlplane/host/safefile"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

const (
	// The file is polled, because only that notices every kind of replacement, including
	// a ConfigMap's swapped symlink.
	pollEvery = time.Second
	// What the guard refuses may pass later, when the sockets have closed.
	guardAgainAfter = 5 * time.Second
)

// Reloader decides which config is in force, and follows changes to it. A config that
// is invalid, or that the guard refuses, never takes effect, and the last good config stays in force.
// It is not safe for concurrent use.
type Reloader struct {
	Path     string // empty for the defaults
	StateDir string
	Guard    func(Config) error
	Warn     model.Warner

	good      Config
	goodText  []byte
	stored    bool // whether the state directory has goodText
	seenText  []byte
	refusedAt time.Time
}

// Check reports whether Start could succeed. It does not ask the guard, and it changes nothing.
func (r *Reloader) Check() error {
	trial := Reloader{Path: r.Path, StateDir: r.StateDir, Guard: func(Config) error { return nil }, Warn: func(problem.Problem, error) {}}
	_, err := trial.Start()
	return err
}

// Start returns the config to begin with. It fails only if neither the file nor
// the last good copy can be used.
func (r *Reloader) Start() (Config, error) {
	text, err := r.read()
	if err == nil {
		err = r.accept(text)
	}
	if err != nil {
		var lastErr error
		r.goodText, r.good, lastErr = lastGood(r.StateDir)
		if lastErr != nil {
			return Config{}, err
		}
		r.stored = true
	}
	r.Warn(problem.ConfigRejected, err)
	return r.inForce(), nil
}

// Follow calls apply with each new config in force, until ctx ends.
func (r *Reloader) Follow(ctx context.Context, current Config, apply func(Config)) {
	for {
		r.store()
		due := time.Now().Add(pollEvery).Truncate(pollEvery) // shares a wake-up with the agent's other timers
		if !clock.Sleep(ctx, time.Until(due)) {
			return
		}
		r.poll()
		if next := r.inForce(); !reflect.DeepEqual(next, current) {
			current = next
			apply(next)
		}
	}
}

func (r *Reloader) poll() {
	text, err := r.read()
	switch {
	case err != nil || bytes.Equal(text, r.goodText):
		r.Warn(problem.ConfigRejected, err)
	case !bytes.Equal(text, r.seenText) || r.seenText == nil:
		// Half of a file that is being written may be valid, so the content must be the same twice.
		r.seenText, r.refusedAt = text, time.Time{}
	case time.Since(r.refusedAt) >= guardAgainAfter:
		r.refusedAt = time.Now()
		r.Warn(problem.ConfigRejected, r.accept(text))
	}
}

func (r *Reloader) read() ([]byte, error) {
	if r.Path == "" {
		return []byte("apiVersion: " + APIVersion + "\nkind: " + Kind + "\n"), nil
	}
	text, err := safefile.Read(r.Path)
	if err != nil {
		return nil, fmt.Errorf("read the config: %w", err)
	}
	return text, nil
}

func (r *Reloader) accept(text []byte) error {
	cfg, err := Parse(r.Path, text)
	if err == nil {
		err = r.Guard(cfg)
	}
	if err == nil {
		r.good, r.goodText, r.stored = cfg, text, false
	}
	return err
}

func (r *Reloader) store() {
	if r.stored {
		return
	}
	err := saveLastGood(r.StateDir, r.goodText)
	r.stored = err == nil
	r.Warn(problem.ConfigUnsaved.About(r.StateDir), err)
}

func (r *Reloader) inForce() Config {
	cfg := r.good
	mode, err := override(r.StateDir)
	if mode != "" {
		cfg.Settings.Mode = mode
		err = fmt.Errorf("the mode is %s, set by a file that overrides the config", mode)
	}
	r.Warn(problem.ModeOverride.About(filepath.Join(r.StateDir, ModeFile)), err)
	return cfg
}
