package status

import (
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/apivip/apivip/controlplane/model"
)

// Warnings holds the active ones, and logs each as it comes and goes. It is
// safe for concurrent use.
type Warnings struct {
	log *slog.Logger

	mu     sync.Mutex // guards active
	active map[string]model.Warning
}

// NewWarnings returns an empty set.
func NewWarnings(log *slog.Logger) *Warnings {
	return &Warnings{log: log, active: map[string]model.Warning{}}
}

// Warn is a model.Warner.
func (w *Warnings) Warn(code string, err error, remedy string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	old, wasActive := w.active[code]
	switch {
	case err != nil:
		if old.Message != err.Error() {
			w.log.Warn(err.Error(), "code", code, "remedy", remedy)
		}
		w.active[code] = model.Warning{Code: code, Message: err.Error(), Remedy: remedy}
	case wasActive:
		w.log.Info("warning cleared", "code", code)
		delete(w.active, code)
	}
}

// All returns the active warnings, sorted by code.
func (w *Warnings) All() []model.Warning {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.SortedFunc(maps.Values(w.active), func(a, b model.Warning) int { return strings.Compare(a.Code, b.Code) })
}
