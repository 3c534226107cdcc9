// Package reload decides which config is in force, and follows changes to it.
//
// A config that is invalid, or that the guard refuses, never takes effect. The
// last good one goes on, and a copy in the state directory carries it across
// restarts and reboots. A file beside that copy overrides the mode, for when the
// API, and with it the ConfigMap, is out of reach.
package reload

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/host/disk"
	"github.com/apivip/apivip/controlplane/host/state"
	"github.com/apivip/apivip/controlplane/model"
)

const (
	// Reading the file again is the one way that sees through every kind of
	// replacement, a ConfigMap's swapped symlink included.
	pollEvery = time.Second
	// What the guard refuses may pass later, when the sockets have closed.
	guardAgainAfter = 5 * time.Second
)

// Keeper keeps the config in force. It is not safe for concurrent use.
type Keeper struct {
	Path     string // empty for the defaults
	StateDir string
	Guard    func(config.Config) error
	Warn     model.Warner

	good      config.Config
	goodText  []byte
	stored    bool // whether the state directory has goodText
	seenText  []byte
	refusedAt time.Time
}

// Check tells whether Start could succeed, the guard aside, and changes nothing.
func (k *Keeper) Check() error {
	trial := Keeper{Path: k.Path, StateDir: k.StateDir, Guard: func(config.Config) error { return nil }, Warn: func(string, error, string) {}}
	_, err := trial.Start()
	return err
}

// Start returns the config to begin with. It fails only if neither the file nor
// the last good copy can be used.
func (k *Keeper) Start() (config.Config, error) {
	text, err := k.read()
	if err == nil {
		err = k.adopt(text)
	}
	if err != nil {
		var lastErr error
		if k.goodText, k.good, lastErr = lastGood(k.StateDir); lastErr != nil {
			return config.Config{}, err
		}
		k.stored = true
	}
	k.report(err)
	return k.inForce(), nil
}

// Follow calls apply with each new config in force, until ctx ends.
func (k *Keeper) Follow(ctx context.Context, current config.Config, apply func(config.Config)) {
	poll := time.NewTicker(pollEvery)
	defer poll.Stop()
	for {
		k.store()
		select {
		case <-ctx.Done():
			return
		case <-poll.C:
		}
		k.look()
		if next := k.inForce(); !reflect.DeepEqual(next, current) {
			current = next
			apply(next)
		}
	}
}

func (k *Keeper) look() {
	text, err := k.read()
	switch {
	case err != nil || bytes.Equal(text, k.goodText):
		k.report(err)
	case !bytes.Equal(text, k.seenText) || k.seenText == nil:
		// Half of a file that is being written may be valid, so it must hold still.
		k.seenText, k.refusedAt = text, time.Time{}
	case time.Since(k.refusedAt) >= guardAgainAfter:
		k.refusedAt = time.Now()
		k.report(k.adopt(text))
	}
}

func (k *Keeper) read() ([]byte, error) {
	if k.Path == "" {
		return []byte("apiVersion: " + config.APIVersion + "\nkind: " + config.Kind + "\n"), nil
	}
	text, err := disk.Read(k.Path)
	if err != nil {
		return nil, fmt.Errorf("read the config: %w", err)
	}
	return text, nil
}

func (k *Keeper) adopt(text []byte) error {
	cfg, err := config.Parse(k.Path, text)
	if err == nil {
		err = k.Guard(cfg)
	}
	if err == nil {
		k.good, k.goodText, k.stored = cfg, text, false
	}
	return err
}

func (k *Keeper) report(rejection error) {
	k.Warn("config-rejected", rejection, "mend the config; the last good one is in force")
}

func (k *Keeper) store() {
	if k.stored {
		return
	}
	err := os.MkdirAll(k.StateDir, 0o700)
	if err == nil {
		err = disk.Replace(filepath.Join(k.StateDir, state.ConfigFile), bytes.NewReader(k.goodText), 0o600)
	}
	k.stored = err == nil
	k.Warn("config-unsaved", err, "make room in "+k.StateDir+"; until then a reboot starts from an older config")
}

func (k *Keeper) inForce() config.Config {
	cfg := k.good
	mode, err := override(k.StateDir)
	if mode != "" {
		cfg.Settings.Mode = mode
		err = fmt.Errorf("the mode is %s, whatever the config says", mode)
	}
	k.Warn("mode-override", err, "delete "+filepath.Join(k.StateDir, state.ModeFile)+" when it has done its job")
	return cfg
}

// Stored returns the config that was last in force. It is always usable: the
// error only tells what could not be read.
func Stored(stateDir string) (config.Config, error) {
	_, cfg, err := lastGood(stateDir)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	mode, modeErr := override(stateDir)
	if mode != "" {
		cfg.Settings.Mode = mode
	}
	return cfg, errors.Join(err, modeErr)
}

// StoredVIPs returns those that the node had when an agent last ran.
func StoredVIPs(stateDir string) []netip.AddrPort {
	_, cfg, err := lastGood(stateDir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	_, memory, _ := state.Open(stateDir) // what it has will do
	return cfg.Settings.VIPs(memory.Service)
}

// lastGood gives the defaults with an error. The copy may be a later release's:
// after a rollback, or at a boot before the binary on the host has followed.
func lastGood(stateDir string) ([]byte, config.Config, error) {
	text, err := disk.Read(filepath.Join(stateDir, state.ConfigFile))
	if err != nil {
		return nil, config.Default(), err
	}
	cfg, err := config.ParseKnown(state.ConfigFile, text)
	if err != nil {
		return nil, config.Default(), err
	}
	return text, cfg, nil
}

// override returns the mode in the override file, or none.
func override(stateDir string) (model.Mode, error) {
	path := filepath.Join(stateDir, state.ModeFile)
	text, err := disk.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	// It is typed in a hurry, so `steer` and `mode: steer` both do.
	var words []string
	for line := range strings.Lines(strings.TrimPrefix(strings.ToLower(string(text)), "\ufeff")) {
		line, _, _ = strings.Cut(line, "#")
		words = append(words, strings.Fields(strings.TrimPrefix(strings.TrimSpace(line), "mode:"))...)
	}
	mode := model.Mode(strings.Trim(strings.Join(words, " "), `"'`))
	if !slices.Contains([]model.Mode{model.Observe, model.Steer, model.Evict}, mode) {
		return "", fmt.Errorf("%s is ignored: it holds %.40q, and not observe, steer or evict", path, mode)
	}
	return mode, nil
}
