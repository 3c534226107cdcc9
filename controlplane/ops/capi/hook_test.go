package capi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"path"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
)

var timing = Timing{Window: 15 * time.Second, Deadline: 2 * time.Minute}

// management is an API with faults that a real one does not have on demand. Its
// watches expire at once, or stay silent until a test writes an event.
type management struct {
	mu       sync.Mutex // guards the rest
	machines map[string]*machine
	skew     time.Duration // of its clock
	silent   bool
	watch    io.Writer // the latest silent watch
	fails    func(*http.Request) bool
}

func (api *management) RoundTrip(r *http.Request) (*http.Response, error) {
	api.mu.Lock()
	defer api.mu.Unlock()
	answer := &http.Response{StatusCode: http.StatusOK, Header: http.Header{
		"Content-Type": {"application/json"}, "Date": {time.Now().Add(api.skew).UTC().Format(http.TimeFormat)},
	}}
	var object any
	switch {
	case api.fails(r):
		answer.StatusCode = http.StatusInternalServerError
	case r.URL.Path == groupPath:
		object = metav1.APIGroup{PreferredVersion: metav1.GroupVersionForDiscovery{GroupVersion: "cluster.x-k8s.io/v1beta2", Version: "v1beta2"}}
	case r.URL.Query().Has("watch") && api.silent:
		events, end := io.Pipe()
		context.AfterFunc(r.Context(), func() { end.Close() })
		answer.Body, api.watch = events, end
		return answer, nil
	case r.URL.Query().Has("watch"):
		object = json.RawMessage(`{"type": "ERROR", "object": {"apiVersion": "v1", "kind": "Status", "code": 410, "reason": "Expired"}}`)
	case r.Method == http.MethodGet:
		var all machineList
		for _, m := range api.machines {
			if _, worker := m.Labels["worker"]; worker == (r.URL.Query().Get("labelSelector") != controlPlaneLabel) {
				all.Items = append(all.Items, *m)
			}
		}
		object = all
	default:
		var patch struct{ Metadata client.Edit }
		if err := json.NewDecoder(r.Body).Decode(&patch); err != nil {
			return nil, err
		}
		m := api.machines[path.Base(r.URL.Path)]
		if cmp.Or(patch.Metadata.ResourceVersion, m.ResourceVersion) != m.ResourceVersion {
			answer.StatusCode = http.StatusConflict
			break
		}
		for key, value := range patch.Metadata.Annotations {
			if delete(m.Annotations, key); value != nil {
				m.Annotations[key] = *value
			}
		}
		m.ResourceVersion += "+"
		object = m
	}
	body, err := json.Marshal(object)
	answer.Body = io.NopCloser(bytes.NewReader(body))
	return answer, err
}

func newManagement() *management {
	api := &management{machines: map[string]*machine{}, fails: func(*http.Request) bool { return false }}
	for _, name := range []string{"a", "b", "c"} {
		m := &machine{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: types.UID(name), ResourceVersion: "1"}}
		m.Annotations, m.Status.NodeRef.Name = map[string]string{}, name
		api.machines[name] = m
	}
	return api
}

func (api *management) change(f func()) {
	api.mu.Lock()
	defer api.mu.Unlock()
	f()
}

var waiting = []condition{{"Deleting", "True", "WaitingForPreDrainHook"}}

// markDeleted does the controller's part too.
func (api *management) markDeleted(name string) {
	api.machines[name].Status.Conditions = waiting
	api.machines[name].DeletionTimestamp = &metav1.Time{Time: time.Now().Add(api.skew)}
	api.machines[name].ResourceVersion += "+"
}

// runFor runs the hook in the background, and returns when it has had a first look.
func (api *management) runFor(t *testing.T, life time.Duration) {
	client, err := client.NewAPI(&rest.Config{Host: "http://management.invalid", Transport: api})
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), life)
	t.Cleanup(cancel)
	go Run(ctx, client, timing, slog.New(slog.DiscardHandler))
	time.Sleep(time.Second)
}

func (api *management) want(t *testing.T, name string, annotations ...string) {
	t.Helper()
	api.change(func() {
		t.Helper()
		if got := slices.Sorted(maps.Keys(api.machines[name].Annotations)); !slices.Equal(got, annotations) {
			t.Fatalf("%s has %v, want %v", name, got, annotations)
		}
	})
}

const drained = model.MachineDrainAnnotation

func TestWindowAndDeadlineGoByNoLocalClock(t *testing.T) {
	for _, skew := range []time.Duration{-time.Hour, 0, time.Hour} {
		t.Run(fmt.Sprint(skew), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := newManagement()
				api.skew = skew
				api.runFor(t, 30*time.Second)
				api.change(func() { api.markDeleted("a") })
				time.Sleep(timing.Hold(0) - time.Second)
				api.want(t, "a", drained, hookAnnotation)
				time.Sleep(10 * time.Second)
				api.want(t, "a", drained)

				api.change(func() { api.markDeleted("b") })
				for range timing.Deadline / (10 * time.Second) {
					api.runFor(t, 5*time.Second)
					time.Sleep(9 * time.Second)
					api.want(t, "b", drained, hookAnnotation)
				}
				api.runFor(t, 5*time.Second)
				api.want(t, "b", drained)
			})
		})
	}
}

func TestTheWindowCountsOnlyWhileTheNodeCanBeDraining(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newManagement()
		api.runFor(t, time.Hour)
		api.change(func() { api.machines["a"].Annotations[drained] = "true" })
		time.Sleep(time.Minute)
		api.change(func() { delete(api.machines["a"].Annotations, drained) })
		time.Sleep(time.Minute)
		api.change(func() {
			api.markDeleted("a")
			api.markDeleted("b")
			api.machines["b"].Status.Conditions = append(slices.Clone(waiting), condition{Type: "Paused", Status: "True"})
		})
		time.Sleep(timing.Window + 4*time.Second)
		api.want(t, "a", drained, hookAnnotation)
		time.Sleep(time.Minute)
		api.want(t, "b", drained, hookAnnotation)
		api.change(func() { api.machines["b"].Status.Conditions = waiting })
		time.Sleep(timing.Hold(0) + 3*time.Second)
		api.want(t, "b", drained)
	})
}

func TestTheWindowWaitsForAManagerThatHasJustRestarted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newManagement()
		api.runFor(t, time.Hour)
		api.change(func() {
			for _, name := range []string{"a", "b"} {
				api.markDeleted(name)
				api.machines[name].Status.Conditions = nil
			}
		})
		time.Sleep(time.Minute)
		api.change(func() { api.machines["a"].Status.V1Beta2.Conditions = waiting })
		time.Sleep(timing.Window)
		api.want(t, "a", drained, hookAnnotation)
		time.Sleep(10 * time.Second)
		api.want(t, "a", drained)

		api.want(t, "b", drained, hookAnnotation)
		time.Sleep(timing.Deadline - time.Minute - timing.Window)
		api.want(t, "b", drained)
	})
}

func TestALargeClusterGetsALongerWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newManagement()
		for i := range 4000 {
			api.machines[fmt.Sprint(i)] = &machine{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"worker": ""}}}
		}
		api.runFor(t, time.Hour)
		api.change(func() { api.markDeleted("a") })
		time.Sleep(40 * time.Second)
		api.want(t, "a", drained, hookAnnotation)
		time.Sleep(10 * time.Second)
		api.want(t, "a", drained)
	})
}

func TestAMachineThatLeavesTheControlPlaneIsReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newManagement()
		api.runFor(t, time.Hour)
		api.want(t, "a", hookAnnotation)
		api.change(func() { api.machines["a"].Labels = map[string]string{"worker": ""} })
		time.Sleep(5 * time.Second)
		api.want(t, "a")
		api.want(t, "b", hookAnnotation)
	})
}

func TestErrorsHoldUpNoOtherRelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newManagement()
		api.runFor(t, time.Hour)
		api.change(func() {
			api.markDeleted("a")
			api.markDeleted("b")
			api.fails = func(r *http.Request) bool { return path.Base(r.URL.Path) == "a" }
		})
		time.Sleep(3 * time.Second)
		api.change(func() { api.fails = func(r *http.Request) bool { return path.Base(r.URL.Path) != "b" } })
		time.Sleep(timing.Hold(0))
		api.want(t, "a", hookAnnotation)
		api.want(t, "b", drained)

		time.Sleep(timing.Deadline)
		api.change(func() { api.fails = func(*http.Request) bool { return false } })
		time.Sleep(backoff.Cap + time.Second)
		api.want(t, "a", drained)
	})
}

func TestSilentWatchIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newManagement()
		api.silent = true
		api.runFor(t, time.Hour)
		api.change(func() { api.markDeleted("a") })
		time.Sleep(watchFor + 2*time.Second)
		api.want(t, "a", drained, hookAnnotation)
	})
}

func TestAWatchEventNeedsNoNewList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newManagement()
		api.silent = true
		api.runFor(t, time.Hour)
		tell := func(event, name string) {
			if err := json.NewEncoder(api.watch).Encode(map[string]any{"type": event, "object": api.machines[name]}); err != nil {
				t.Error(err)
			}
		}
		api.change(func() {
			api.markDeleted("a")
			tell("MODIFIED", "a")
		})
		time.Sleep(time.Second)
		api.want(t, "a", drained, hookAnnotation)

		// With no other control-plane Machine left, there is nothing to wait for.
		api.change(func() {
			tell("DELETED", "b")
			tell("DELETED", "c")
		})
		time.Sleep(time.Second)
		api.want(t, "a", drained)
	})
}

func TestNoHookOnceTeardownHasBegun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newManagement()
		api.fails = func(r *http.Request) bool {
			if path.Base(r.URL.Path) == "a" {
				api.markDeleted("a")
			}
			return false
		}
		api.runFor(t, time.Hour)
		time.Sleep(5 * time.Second)
		api.want(t, "a")
		api.want(t, "b", hookAnnotation)
	})
}

func TestMovedMachineIsNotDrained(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newManagement()
		api.runFor(t, time.Hour)
		api.change(func() {
			api.machines["a"].Annotations[movedAnnotation] = ""
			api.markDeleted("a")
		})
		time.Sleep(3 * time.Second)
		api.want(t, "a", movedAnnotation)
	})
}
