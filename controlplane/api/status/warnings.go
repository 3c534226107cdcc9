package status

import (
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/apivip/apivip/controlplane/model"
)

// Warnings holds those that stand, and logs each as it comes and goes. It is
// safe for concurrent use.
type Warnings struct {
	log *slog.Logger

	mu       sync.Mutex // guards standing
	standing map[string]model.Warning
}

// NewWarnings returns an empty set.
func NewWarnings(log *slog.Logger) *Warnings {
	return &Warnings{log: log, standing: map[string]model.Warning{}}
}

// Warn is a model.Warner.
func (w *Warnings) Warn(code string, err error, remedy string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	old, stood := w.standing[code]
	switch {
	case err != nil:
		if old.Message != err.Error() {
			w.log.Warn(err.Error(), "code", code, "remedy", remedy)
		}
		w.standing[code] = model.Warning{Code: code, Message: err.Error(), Remedy: remedy}
	case stood:
		w.log.Info("warning cleared", "code", code)
		delete(w.standing, code)
	}
}

// All returns the warnings that stand, sorted by code.
func (w *Warnings) All() []model.Warning {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.SortedFunc(maps.Values(w.standing), func(a, b model.Warning) int { return strings.Compare(a.Code, b.Code) })
}
