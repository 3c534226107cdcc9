package status

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"k8s.io/client-go/util/flowcontrol"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// Objects in the cluster can change a warning's message without end, so the log lines of each code are rate-limited.
const (
	linesAtOnce    = 20
	linesPerSecond = 0.1
)

// Warnings holds the active warnings, and logs each as it comes and goes. A warning is active
// for as long as the latest check of its code and subject has failed, whether the agent made
// that check or the core. It is safe for concurrent use.
type Warnings struct {
	Changed chan struct{} // holds a value if a warning has come or gone since the last was taken
	log     *slog.Logger

	mu       sync.Mutex // guards the rest
	active   map[warningKey]model.Warning
	limiters map[string]flowcontrol.PassiveRateLimiter // by code
}

type warningKey struct{ code, subject string }

func keyOf(w model.Warning) warningKey { return warningKey{w.Code, w.Subject} }

// NewWarnings returns an empty set.
func NewWarnings(log *slog.Logger) *Warnings {
	return &Warnings{Changed: make(chan struct{}, 1), log: log, active: map[warningKey]model.Warning{}, limiters: map[string]flowcontrol.PassiveRateLimiter{}}
}

// Warn is a model.Warner.
func (w *Warnings) Warn(p problem.Problem, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil {
		w.raise(model.NewWarning(p, err.Error()))
	} else {
		w.clear(warningKey{p.Code, p.Subject})
	}
}

// Replace takes the results of many checks at once: the warnings of one plan, and those of the next.
func (w *Warnings) Replace(before, now []model.Warning) {
	w.mu.Lock()
	defer w.mu.Unlock()
	current := map[warningKey]model.Warning{}
	for _, warning := range now {
		current[keyOf(warning)] = warning
	}
	for _, old := range before {
		if _, holds := current[keyOf(old)]; !holds {
			w.clear(keyOf(old))
		}
	}
	for _, warning := range current {
		w.raise(warning)
	}
}

func (w *Warnings) raise(warning model.Warning) {
	old, wasActive := w.active[keyOf(warning)]
	w.active[keyOf(warning)] = warning
	if old.Message != warning.Message {
		w.logOf(keyOf(warning)).Warn(warning.Message, "remedy", warning.Remedy)
	}
	if !wasActive {
		w.notify()
	}
}

func (w *Warnings) clear(key warningKey) {
	if _, wasActive := w.active[key]; wasActive {
		delete(w.active, key)
		w.logOf(key).Info("warning cleared")
		w.notify()
	}
}

// notify never blocks, because the goroutine that reads Changed raises warnings too.
func (w *Warnings) notify() {
	select {
	case w.Changed <- struct{}{}:
	default:
	}
}

// logOf returns the logger for one line about a warning. It discards the line if the code is over its rate limit.
func (w *Warnings) logOf(key warningKey) *slog.Logger {
	if w.limiters[key.code] == nil {
		w.limiters[key.code] = flowcontrol.NewTokenBucketPassiveRateLimiter(linesPerSecond, linesAtOnce)
	}
	switch {
	case !w.limiters[key.code].TryAccept():
		return slog.New(slog.DiscardHandler)
	case key.subject == "":
		return w.log.With("code", key.code)
	}
	return w.log.With("code", key.code, "subject", key.subject)
}

// All returns the active warnings, sorted by code and subject.
func (w *Warnings) All() []model.Warning {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.SortedFunc(maps.Values(w.active), func(a, b model.Warning) int {
		return cmp.Or(cmp.Compare(a.Code, b.Code), cmp.Compare(a.Subject, b.Subject))
	})
}
