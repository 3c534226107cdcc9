package client

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
)

const (
	// A watch asks the server to end it after a random time between this and twice this.
	watchLife = 30 * time.Minute
	// A watch that has run for this long resets the backoff.
	settled = time.Minute
	// A watch resumes only within this time. After that, the events that it missed would be stale.
	resumeWithin = 15 * time.Second
	// A healthy watch gets at least a bookmark every minute.
	longestQuiet = 75 * time.Second
)

// Selection is some objects of one kind.
type Selection struct {
	Path           string
	Labels, Fields string
	// Current asks for a list that is up to date, and not the cheaper one from
	// the cache. After a stale list, a watch delivers old changes as if they were live.
	Current bool
	// Poll, if set, is the least time between lists, and there is no watch. It is for
	// objects that are often written and seldom change: each watcher adds to every write's cost.
	Poll time.Duration
	// Check, if set, rejects objects that are of no use. Only their names are kept, and
	// they add nothing to the cost of an update.
	Check func(Object) error
	// Resume lets a watch that moves to another backend go on from where it was, with
	// no list. The events that it missed in between are then delivered as live.
	Resume bool
	// Established, if set, is called when a watch is established, and when an attempt has ended or failed.
	Established func(via netip.AddrPort, up bool)
}

// Object is a pointer to an API type.
type Object interface {
	runtime.Object
	metav1.Object
	Size() int
}

// Update is the state of a selection after a list, or after one event.
type Update[T Object] struct {
	All []T            // sorted by name, and without the fields that trim drops
	Via netip.AddrPort // the backend that sent it
	// Version is the resource version, or zero if that is no number.
	Version uint64
	// Rejected is Check's error for one of the rejected objects, if there are any.
	Rejected error

	// Live is true when an established watch has just delivered New, in place
	// of Old. Old is nil for an object that is new.
	Live     bool
	Old, New T
}

// Follow lists and watches a selection until ctx ends, and starts over wherever
// conn moves. It passes the outcome of each attempt to report. While the selection is past
// a limit, handle is not called, so the last update stays in force.
//
// It is not a Reflector, because the core must know whether a change came by list
// or by watch, and from which backend. A Reflector also always resumes from its last
// resourceVersion, and after an etcd restore would wait for ever.
func Follow[T Object](ctx context.Context, conn *WatchConn, s Selection, handle func(Update[T]), report func(error)) {
	backoff := Backoff(500*time.Millisecond, 30*time.Second)
	retry := backoff
	if s.Established == nil {
		s.Established = func(netip.AddrPort, bool) {}
	}
	f := follower[T]{selection: s, handle: handle, report: report}
	for ctx.Err() == nil {
		began := time.Now()
		var err error
		moved := conn.Use(ctx, func(ctx context.Context, client *Client) { err = f.attempt(ctx, client) })
		switch {
		case moved || time.Since(began) > settled:
			retry = backoff
			conn.Pause(ctx, 0)
		case err == nil:
			retry = backoff
			conn.Pause(ctx, s.Poll)
		case s.Resume && errors.As(err, new(DialError)):
			conn.Pause(ctx, backoff.Duration) // no request was made
		default:
			conn.Pause(ctx, retry.Step())
		}
	}
}

// Failures passes on errors, and drops successes. It is for a caller of Follow whose
// handler sets the same warning: a successful list must not clear that.
func Failures(report func(error)) func(error) {
	return func(err error) {
		if err != nil {
			report(err)
		}
	}
}

// errEnded says that a watch has ended normally, and a new list is needed.
var errEnded = errors.New("the watch ended")

// errExpired says that it ended because the server no longer has its version.
var errExpired = fmt.Errorf("%w: its version is too old", errEnded)

type follower[T Object] struct {
	client    *Client
	selection Selection
	handle    func(Update[T])
	report    func(error)

	watchedUntil time.Time   // zero unless the last attempt had a watch
	heard        time.Time   // its last list or event
	unheard      *time.Timer // ends a resumed watch

	store   store[T]
	version string
}

// attempt follows the selection through one backend, for as long as that works.
func (f *follower[T]) attempt(ctx context.Context, client *Client) (err error) {
	resume := f.selection.Resume && time.Since(f.watchedUntil) < resumeWithin && time.Since(f.heard) < longestQuiet && client.Backend != f.client.Backend
	f.client, f.watchedUntil = client, time.Time{}
	defer f.selection.Established(client.Backend, false)

	if resume {
		err = f.resume(ctx)
	}
	if !resume || errors.Is(err, errExpired) {
		err = f.list(ctx)
		if err == nil {
			f.report(nil)
		}
	}
	for err == nil && f.selection.Poll == 0 {
		err = f.watch(ctx)
	}
	if errors.As(err, new(LimitError)) {
		f.store, f.watchedUntil = store[T]{}, time.Time{} // so the next attempt lists
	}
	if err != nil && ctx.Err() == nil && !errors.Is(err, errEnded) {
		f.report(err)
	}
	return err
}

// resume continues a watch, and gives up if no event arrives. A restore of etcd lowers the
// resource version, and a server then waits silently for the version that was asked for.
func (f *follower[T]) resume(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	f.unheard = time.AfterFunc(longestQuiet, cancel)
	defer f.unheard.Stop()
	f.send(Update[T]{})
	return f.watch(ctx)
}

func (f *follower[T]) hear() {
	f.heard = time.Now()
	if f.unheard != nil {
		f.unheard.Stop()
	}
}

func (f *follower[T]) request(version string) *rest.Request {
	query := Query{"labelSelector": f.selection.Labels, "fieldSelector": f.selection.Fields}
	return f.client.Request(http.MethodGet, f.selection.Path, query).Param("resourceVersion", version).SetHeader("Accept", compact)
}

func (f *follower[T]) list(ctx context.Context) error {
	version := "0"
	if f.selection.Current {
		version = ""
	}
	list, err := f.request(version).Do(ctx).Get()
	if err != nil {
		return err
	}
	f.hear()
	f.store = store[T]{check: f.selection.Check, rejected: map[string]error{}}
	err = meta.EachListItemWithAlloc(list, func(item runtime.Object) error {
		object, err := as[T](item)
		if err == nil {
			_, err = f.store.put(object)
		}
		return err
	})
	if err != nil {
		return err
	}
	f.version, err = meta.NewAccessor().ResourceVersion(list)
	if err != nil {
		return err
	}
	f.send(Update[T]{})
	return nil
}

// watch returns nil if the server ended the watch at its requested timeout. An earlier end
// returns errEnded, because the server's cache may have restarted. All agents see such a
// restart at once, and it may lower the resource version.
func (f *follower[T]) watch(ctx context.Context) error {
	began, life := time.Now(), watchLife+rand.N(watchLife)
	watcher, err := f.request(f.version).Timeout(0).Param("watch", "true").Param("allowWatchBookmarks", "true").
		Param("timeoutSeconds", strconv.Itoa(int(life.Seconds()))).Watch(ctx)
	if err != nil {
		return err
	}
	defer watcher.Stop()
	f.selection.Established(f.client.Backend, true)
	defer func() { f.watchedUntil = time.Now() }()

	for event := range watcher.ResultChan() {
		if event.Type == watch.Error && ctx.Err() != nil {
			break
		}
		if event.Type == watch.Error {
			err := apierrors.FromObject(event.Object)
			if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
				return errExpired
			}
			return err
		}
		object, err := as[T](event.Object)
		if err != nil {
			return err
		}
		f.version = object.GetResourceVersion()
		f.hear()
		switch event.Type {
		case watch.Added, watch.Modified:
			old, err := f.store.put(object)
			if err != nil {
				return err
			}
			f.send(Update[T]{Live: true, Old: old, New: object})
		case watch.Deleted:
			f.store.remove(object.GetName())
			f.send(Update[T]{})
		}
	}
	if ctx.Err() != nil || time.Since(began) < life-time.Minute {
		return errEnded
	}
	return nil
}

func (f *follower[T]) send(update Update[T]) {
	update.All, update.Rejected, update.Via = slices.Clone(f.store.objects), f.store.rejection(), f.client.Backend
	update.Version, _ = strconv.ParseUint(f.version, 10, 64)
	f.handle(update)
}

func as[T Object](object runtime.Object) (T, error) {
	typed, ok := object.(T)
	if !ok {
		return typed, fmt.Errorf("the server sent a %T in place of a %T", object, typed)
	}
	return typed, nil
}
