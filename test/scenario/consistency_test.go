package scenario_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
)

// revision is one state of a ConfigMap. No two writes have the same value.
type revision struct {
	key, value string
	version    int64 // its resourceVersion
}

type callKind string

const (
	callRead  callKind = "read"
	callWrite callKind = "write"
	callSwap  callKind = "compare-and-swap"
)

type callOutcome string

const (
	callDone     callOutcome = "done"
	callConflict callOutcome = "conflict"
	callUnknown  callOutcome = "unknown" // it failed, and may take effect at any later time or never
)

// apiCall is one request, as its client saw it.
type apiCall struct {
	revision     // what was read or written; only a call that is done knows the version
	kind         callKind
	expected     int64 // the version that a swap replaces
	outcome      callOutcome
	server       string
	began, ended time.Duration
}

// apiHistory is all that clients saw of some ConfigMaps.
type apiHistory struct {
	initial map[string]revision // by key
	calls   []apiCall
	watches map[string][]revision // by server; each went on until after the last call
}

// check returns how the history differs from that of a single copy of the data.
func (h apiHistory) check() error {
	events, err := h.agreedEvents()
	if err != nil {
		return err
	}
	calls, err := h.resolve(events)
	if err != nil {
		return err
	}
	byKey := map[string][]porcupine.Operation{}
	for _, call := range calls {
		byKey[call.key] = append(byKey[call.key], porcupine.Operation{Input: call, Call: int64(call.began), Return: int64(call.ended)})
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		register := porcupine.Model{Init: func() any { return h.initial[key] }, Step: applyCall}
		if result := porcupine.CheckOperationsTimeout(register, byKey[key], time.Minute); result != porcupine.Ok {
			return fmt.Errorf("the %d calls on %s are not shown to be linearizable: Porcupine says %s", len(byKey[key]), key, result)
		}
	}
	return nil
}

// applyCall is the specification: whether a ConfigMap in that state can answer so, and its next state.
func applyCall(state, input, _ any) (bool, any) {
	now, call := state.(revision), input.(apiCall)
	switch {
	case call.kind == callRead:
		return call.revision == now, now
	case call.outcome == callConflict:
		return call.expected != now.version, now
	case call.kind == callSwap && call.expected != now.version:
		return false, now
	}
	return call.version > now.version, call.revision
}

// agreedEvents returns the events, if every watch had the same ones in the order of their versions.
func (h apiHistory) agreedEvents() ([]revision, error) {
	servers := slices.Sorted(maps.Keys(h.watches))
	first := h.watches[servers[0]]
	for _, server := range servers {
		events := h.watches[server]
		for i := 1; i < len(events); i++ {
			if events[i].version <= events[i-1].version {
				return nil, fmt.Errorf("the watch through %s had %v after %v", server, events[i], events[i-1])
			}
		}
		if !slices.Equal(events, first) {
			return nil, fmt.Errorf("the watches differ: %d events through %s, and %d through %s", len(events), server, len(first), servers[0])
		}
	}
	return first, nil
}

// resolve matches writes with events one to one, and returns the calls that had an answer or an effect.
// A write with an unknown outcome took effect if the watches saw it, and then before any later version was returned.
// Left open, each such write would double the orders that Porcupine has to try.
func (h apiHistory) resolve(events []revision) (calls []apiCall, err error) {
	unclaimed := map[string]revision{}
	for _, event := range events {
		if earlier, twice := unclaimed[event.value]; twice {
			return nil, fmt.Errorf("one write took effect twice, as %v and %v", earlier, event)
		}
		unclaimed[event.value] = event
	}
	for _, call := range h.calls {
		event, seen := unclaimed[call.value]
		switch {
		case call.kind == callRead, call.outcome == callConflict:
		case call.outcome == callDone && event != call.revision:
			return nil, fmt.Errorf("the watches missed %+v", call)
		case seen:
			delete(unclaimed, call.value)
			if call.outcome == callUnknown {
				call.outcome, call.version, call.ended = callDone, event.version, max(call.began, h.firstReturnOf(event.version))
			}
		}
		if call.outcome != callUnknown {
			calls = append(calls, call)
		}
	}
	if len(unclaimed) > 0 {
		return nil, fmt.Errorf("the watches had events of writes that were refused or never made: %v", unclaimed)
	}
	return calls, nil
}

// firstReturnOf returns when a client first had that version or a later one.
func (h apiHistory) firstReturnOf(version int64) time.Duration {
	first := 24 * time.Hour
	for _, call := range h.calls {
		if call.outcome == callDone && call.version >= version {
			first = min(first, call.ended)
		}
	}
	return first
}

func TestDoctoredHistoriesAreRejected(t *testing.T) {
	t.Parallel()
	start, one, two, three := revision{"k", "", 1}, revision{"k", "one", 2}, revision{"k", "two", 3}, revision{"k", "three", 4}
	const firstRead, swap, conflict, lostAnswer, lostRequest, lastRead = 1, 2, 3, 4, 5, 6
	sound := func() apiHistory {
		h := apiHistory{initial: map[string]revision{"k": start}, calls: []apiCall{
			{kind: callWrite, outcome: callDone, revision: one},
			firstRead:   {kind: callRead, outcome: callDone, revision: one},
			swap:        {kind: callSwap, outcome: callDone, revision: two, expected: one.version},
			conflict:    {kind: callSwap, outcome: callConflict, revision: revision{key: "k", value: "refused"}, expected: one.version},
			lostAnswer:  {kind: callWrite, outcome: callUnknown, revision: revision{key: "k", value: three.value}},
			lostRequest: {kind: callWrite, outcome: callUnknown, revision: revision{key: "k", value: "lost"}},
			lastRead:    {kind: callRead, outcome: callDone, revision: three},
		}, watches: map[string][]revision{"a": {one, two, three}, "b": {one, two, three}}}
		for i := range h.calls {
			h.calls[i].began, h.calls[i].ended = time.Duration(2*i), time.Duration(2*i+1)
		}
		return h
	}
	if err := sound().check(); err != nil {
		t.Fatalf("a sound history is rejected: %v", err)
	}
	watched := func(events ...revision) func(apiHistory) {
		return func(h apiHistory) { h.watches["a"], h.watches["b"] = events, events }
	}
	for name, c := range map[string]struct {
		doctor func(apiHistory)
		want   string
	}{
		"a stale read":                  {func(h apiHistory) { h.calls[firstRead].revision = start }, "Illegal"},
		"a read of a later write":       {func(h apiHistory) { h.calls[firstRead].revision = three }, "Illegal"},
		"a swap of an old version":      {func(h apiHistory) { h.calls[swap].expected = start.version }, "Illegal"},
		"a conflict with no cause":      {func(h apiHistory) { h.calls[conflict].expected = two.version }, "Illegal"},
		"a read that no watch explains": {watched(one, two), "Illegal"},
		"one watch misses an event":     {func(h apiHistory) { h.watches["b"] = []revision{one, three} }, "differ"},
		"all watches miss an event":     {watched(one, three), "missed"},
		"an event comes twice":          {watched(one, two, two, three), "after"},
		"events change places":          {watched(two, one, three), "after"},
		"a write is applied twice":      {watched(one, two, three, revision{"k", three.value, 5}), "twice"},
		"a refused write is applied":    {watched(one, two, three, revision{"k", "refused", 5}), "refused"},
	} {
		h := sound()
		c.doctor(h)
		if err := h.check(); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want an error with %q", name, err, c.want)
		}
	}
}
