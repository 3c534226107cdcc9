package status

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
)

const (
	maxHistory   = 16
	maxProcesses = 32
)

// Eviction is the record of one.
type Eviction struct {
	Time      time.Time      `json:"time"`
	Backend   netip.AddrPort `json:"backend"`
	Force     model.Force    `json:"force"`
	Reason    string         `json:"reason"`
	Witness   netip.AddrPort `json:"witness"`
	DryRun    bool           `json:"dryRun,omitempty"` // the mode allowed no reset
	Sockets   int            `json:"sockets"`
	Processes []Process      `json:"processes"` // those with the most sockets
	Error     string         `json:"error,omitempty"`
}

// Process is one that had sockets reset.
type Process struct {
	PID     int    `json:"pid"`
	Command string `json:"command"`
	Sockets int    `json:"sockets"`
}

// Record describes an eviction that began at that time and made these cuts.
func Record(began time.Time, order model.Eviction, cuts []sockets.Cut, err error) Eviction {
	e := Eviction{
		Time: began, Backend: order.Backend, Force: order.Force, Reason: order.Reason, Witness: order.Witness,
		DryRun: order.DryRun, Processes: []Process{},
	}
	if err != nil {
		e.Error = err.Error()
	}
	found := map[Process]int{}
	for _, cut := range cuts {
		if cut.Method == sockets.ByReset || cut.Method == sockets.WhenQuiet || cut.Method == sockets.Destroyed {
			e.Sockets++
			found[Process{PID: cut.PID, Command: cut.Command}]++
		}
	}
	for process, n := range found {
		process.Sockets = n
		e.Processes = append(e.Processes, process)
	}
	slices.SortFunc(e.Processes, func(a, b Process) int { return cmp.Or(b.Sockets-a.Sockets, a.PID-b.PID) })
	e.Processes = e.Processes[:min(len(e.Processes), maxProcesses)]
	return e
}

func (p Process) String() string {
	if p.PID == 0 { // a guest, or one that could not be found
		return p.Command
	}
	return fmt.Sprintf("%s[%d]", p.Command, p.PID)
}

// History holds the latest evictions. It is safe for concurrent use.
type History struct {
	mu     sync.Mutex // guards latest
	latest []Eviction
}

// Add notes an eviction.
func (h *History) Add(e Eviction) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.latest = append(h.latest, e)
	h.latest = h.latest[max(0, len(h.latest)-maxHistory):]
}

// All returns them, the oldest first.
func (h *History) All() []Eviction {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.latest)
}
