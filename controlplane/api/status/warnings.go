package status

import (
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	"k8s.io/client-go/util/flowcontrol"

	"github.com/apivip/apivip/controlplane/model"
)

// What the cluster holds can change a warning without end, so each code has a ration of log lines.
const (
	linesAtOnce    = 20
	linesPerSecond = 0.1
)

// Warnings holds the active ones, and logs each as it comes and goes. It is
// safe for concurrent use.
type Warnings struct {
	// Changed, if set before the first use, is called when one comes or goes. It must not block.
	Changed func()
	log     *slog.Logger

	mu      sync.Mutex // guards the rest
	active  map[string]model.Warning
	rations map[string]flowcontrol.PassiveRateLimiter
}

// NewWarnings returns an empty set.
func NewWarnings(log *slog.Logger) *Warnings {
	return &Warnings{Changed: func() {}, log: log, active: map[string]model.Warning{}, rations: map[string]flowcontrol.PassiveRateLimiter{}}
}

// Warn is a model.Warner.
func (w *Warnings) Warn(code string, err error, remedy string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	old, wasActive := w.active[code]
	if wasActive != (err != nil) {
		w.Changed()
	}
	switch {
	case err != nil:
		if old.Message != err.Error() {
			w.spendLine(code).Warn(err.Error(), "code", code, "remedy", remedy)
		}
		w.active[code] = model.Warning{Code: code, Message: err.Error(), Remedy: remedy}
	case wasActive:
		w.spendLine(code).Info("warning cleared", "code", code)
		delete(w.active, code)
	}
}

// spendLine returns the log, or one that discards when the code has had its ration.
func (w *Warnings) spendLine(code string) *slog.Logger {
	if w.rations[code] == nil {
		w.rations[code] = flowcontrol.NewTokenBucketPassiveRateLimiter(linesPerSecond, linesAtOnce)
	}
	if w.rations[code].TryAccept() {
		return w.log
	}
	return slog.New(slog.DiscardHandler)
}

// All returns the active warnings, sorted by code.
func (w *Warnings) All() []model.Warning {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.SortedFunc(maps.Values(w.active), func(a, b model.Warning) int { return strings.Compare(a.Code, b.Code) })
}
