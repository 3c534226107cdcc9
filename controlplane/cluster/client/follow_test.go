package client_test

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"regexp"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/test/fakeapi"
)

func nodeAt(name, version string) string {
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Node", "metadata": {"name": %q, "resourceVersion": %q}}`, name, version)
}

// following is a run of Follow, with what it has told.
type following struct {
	t       *testing.T
	ca      *fakeapi.Authority
	conn    *client.WatchConn
	updates chan client.Update[*corev1.Node]
	reports chan error
}

func follow(t *testing.T, selection client.Selection) following {
	t.Parallel()
	ca := fakeapi.NewAuthority(t)
	f := following{t, ca, client.NewWatchConn(ca.Dialer()), make(chan client.Update[*corev1.Node], 100), make(chan error, 100)}
	selection.Path = "/api/v1/nodes"
	fakeapi.Background(t, func(ctx context.Context) {
		client.Follow(ctx, f.conn, selection, func(u client.Update[*corev1.Node]) { f.updates <- u }, func(err error) { f.reports <- err })
	})
	return f
}

func (f following) moveTo(handler http.HandlerFunc) *fakeapi.Server {
	server := fakeapi.Serve(f.t, fakeapi.HTTP2, f.ca.Issue(client.ServerName), handler)
	f.conn.Move(server.Address, 0)
	return server
}

func (f following) expect(via *fakeapi.Server, want string) {
	f.t.Helper()
	describe := func(nodes ...*corev1.Node) (names []string) {
		for _, node := range nodes {
			if node != nil {
				names = append(names, node.Name+node.ResourceVersion)
			}
		}
		return names
	}
	u := fakeapi.Next(f.t, f.updates)
	got := fmt.Sprint(describe(u.All...))
	if u.Live {
		got += fmt.Sprint(" live from ", describe(u.Old), " to ", describe(u.New))
	}
	if got != want || u.Via != via.Address {
		f.t.Fatalf("got %s via %s, want %s via %s", got, u.Via, want, via.Address)
	}
}

func (f following) expectNoFailure() {
	f.t.Helper()
	for len(f.reports) > 0 {
		if err := <-f.reports; err != nil {
			f.t.Errorf("reported: %v", err)
		}
	}
}

func TestFollowTellsEventsFromLists(t *testing.T) {
	f := follow(t, client.Selection{})
	events := make(chan string, 4)
	server := f.moveTo(fakeapi.Collection(fakeapi.List("v1", "Node", nodeAt("c", "1"), nodeAt("a", "2")), events))
	events <- fakeapi.Event("ADDED", nodeAt("b", "8"))
	events <- fakeapi.Event("BOOKMARK", nodeAt("", "9"))
	events <- fakeapi.Event("MODIFIED", nodeAt("a", "10"))
	events <- fakeapi.Event("DELETED", nodeAt("c", "11"))

	f.expect(server, "[a2 c1]")
	f.expect(server, "[a2 b8 c1] live from [] to [b8]")
	f.expect(server, "[a10 b8 c1] live from [a2] to [a10]")
	f.expect(server, "[a10 b8]")
}

func TestFollowRequests(t *testing.T) {
	for name, c := range map[string]struct {
		selection     client.Selection
		first, second string
	}{
		"from the cache": {
			client.Selection{Labels: "a"},
			"labelSelector=a&resourceVersion=0&timeout=20s", "allowWatchBookmarks=true&labelSelector=a&resourceVersion=7&timeoutSeconds=N&watch=true",
		},
		"polled": {
			client.Selection{Poll: time.Millisecond},
			"resourceVersion=0&timeout=20s", "resourceVersion=0&timeout=20s",
		},
		"current": {
			client.Selection{Fields: "b", Current: true},
			"fieldSelector=b&resourceVersion=&timeout=20s", "allowWatchBookmarks=true&fieldSelector=b&resourceVersion=7&timeoutSeconds=N&watch=true",
		},
	} {
		t.Run(name, func(t *testing.T) {
			queries := make(chan string, 100)
			follow(t, c.selection).moveTo(func(w http.ResponseWriter, r *http.Request) {
				queries <- regexp.MustCompile(`Seconds=\d{4}`).ReplaceAllString(r.URL.RawQuery, "Seconds=N")
				fakeapi.Collection(fakeapi.List("v1", "Node"), nil)(w, r)
			})
			for _, want := range []string{c.first, c.second} {
				if got := fakeapi.Next(t, queries); got != want {
					t.Errorf("asked for %s, want %s", got, want)
				}
			}
		})
	}
}

func TestFollowListsAgainAfterAnExpiredWatch(t *testing.T) {
	f := follow(t, client.Selection{})
	events := make(chan string, 2)
	server := f.moveTo(fakeapi.Collection(fakeapi.List("v1", "Node", nodeAt("a", "1")), events))
	events <- fakeapi.Event("ADDED", nodeAt("b", "8"))
	events <- fakeapi.Event("ERROR", fakeapi.Status(http.StatusGone, "too old resource version"))

	f.expect(server, "[a1]")
	f.expect(server, "[a1 b8] live from [] to [b8]")
	f.expect(server, "[a1]")
	f.expectNoFailure()
}

func TestFollowReportsAFailureAndItsEnd(t *testing.T) {
	f := follow(t, client.Selection{})
	var granted atomic.Bool
	server := f.moveTo(func(w http.ResponseWriter, r *http.Request) {
		if !granted.Swap(true) {
			fakeapi.Answer(w, http.StatusForbidden, fakeapi.Status(http.StatusForbidden, "no"))
			return
		}
		fakeapi.Collection(fakeapi.List("v1", "Node", nodeAt("a", "1")), nil)(w, r)
	})
	if err := fakeapi.Next(t, f.reports); !apierrors.IsForbidden(err) {
		t.Errorf("first reported %v", err)
	}
	f.expect(server, "[a1]")
	if err := fakeapi.Next(t, f.reports); err != nil {
		t.Errorf("then reported %v", err)
	}
}

func TestFollowMovesWithTheConnection(t *testing.T) {
	f := follow(t, client.Selection{})
	events := make(chan string, 1)
	events <- fakeapi.Event("ADDED", nodeAt("a", "9"))
	first := f.moveTo(fakeapi.Collection(fakeapi.List("v1", "Node"), events))
	f.expect(first, "[]")
	f.expect(first, "[a9] live from [] to [a9]")

	// A lower version, as after an etcd restore.
	second := f.moveTo(fakeapi.Collection(fakeapi.List("v1", "Node", nodeAt("a", "1")), nil))
	f.expect(second, "[a1]")
	f.conn.Move(netip.AddrPort{}, 0)
	fakeapi.Until(t, "both connections are closed", func() bool { return first.Open.Load()+second.Open.Load() == 0 })
	f.expectNoFailure()
}

func TestFollowResumesOnAnotherBackend(t *testing.T) {
	established := make(chan bool, 10)
	f := follow(t, client.Selection{Resume: true, Established: func(_ netip.AddrPort, up bool) { established <- up }})
	first := f.moveTo(fakeapi.Collection(fakeapi.List("v1", "Node", nodeAt("a", "1")), nil))
	f.expect(first, "[a1]")
	fakeapi.Until(t, "it watches", func() bool { return fakeapi.Next(t, established) })

	events := make(chan string, 1)
	events <- fakeapi.Event("MODIFIED", nodeAt("a", "8"))
	second := f.moveTo(func(w http.ResponseWriter, r *http.Request) {
		if query := r.URL.Query(); query.Has("watch") && query.Get("resourceVersion") != "7" {
			t.Errorf("it asks for %s", r.URL)
		}
		fakeapi.Collection(fakeapi.List("v1", "Node", nodeAt("b", "1")), events)(w, r)
	})
	f.expect(second, "[a1]")
	f.expect(second, "[a8] live from [a1] to [a8]")

	// This one no longer has that version.
	gone := make(chan string, 1)
	gone <- fakeapi.Event("ERROR", fakeapi.Status(http.StatusGone, "too old"))
	third := f.moveTo(fakeapi.Collection(fakeapi.List("v1", "Node", nodeAt("c", "1")), gone))
	f.expect(third, "[a8]")
	f.expect(third, "[c1]")
	f.expectNoFailure()
}

// A WatchConn connects on the first request, and these tests make none.
var here, there = netip.MustParseAddrPort("127.0.0.1:1"), netip.MustParseAddrPort("127.0.0.1:2")

func TestWatchConnUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := client.NewWatchConn(client.Dialer{})
		told := make(chan string, 10)
		go func() {
			for t.Context().Err() == nil {
				moved := conn.Use(t.Context(), func(ctx context.Context, client *client.Client) {
					told <- client.Backend.String()
					<-ctx.Done()
				})
				told <- fmt.Sprint("moved=", moved)
			}
		}()
		for _, step := range []struct {
			to   netip.AddrPort
			want string
		}{
			{netip.AddrPort{}, "[]"},
			{here, "[127.0.0.1:1]"},
			{here, "[]"},
			{there, "[moved=true 127.0.0.1:2]"},
			{netip.AddrPort{}, "[moved=true]"},
		} {
			conn.Move(step.to, 0)
			synctest.Wait()
			var got []string
			for len(told) > 0 {
				got = append(got, <-told)
			}
			if fmt.Sprint(got) != step.want {
				t.Errorf("after a move to %s: %v, want %s", step.to, got, step.want)
			}
		}
	})
}

func TestWatchConnPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := client.NewWatchConn(client.Dialer{})
		pause := func(least time.Duration) time.Duration {
			began := time.Now()
			conn.Pause(t.Context(), least)
			return time.Since(began)
		}

		conn.Move(here, time.Second)
		shortest, longest := time.Hour, time.Duration(0)
		for range 100 {
			took := pause(time.Minute) - time.Minute
			shortest, longest = min(shortest, took), max(longest, took)
		}
		if shortest < 0 || longest > time.Second || longest-shortest < time.Second/2 {
			t.Errorf("a spread of 1s added from %s to %s", shortest, longest)
		}

		conn.Spread(1000 * time.Hour)
		time.AfterFunc(time.Second, func() { conn.Spread(0) })
		if took := pause(0); took != time.Second {
			t.Errorf("a spread that fell to nothing after 1s ended the pause after %s", took)
		}

		time.AfterFunc(time.Second, func() { conn.Move(there, 0) })
		if took := pause(time.Minute); took != time.Second {
			t.Errorf("a move after 1s ended the pause after %s", took)
		}
	})
}
