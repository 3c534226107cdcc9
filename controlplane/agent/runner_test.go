package agent

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// slowJobs is a runner whose worker takes a second, unless it is cancelled, and answers in either case.
type slowJobs struct {
	*runner
	t *testing.T
}

func withSlowJobs(t *testing.T, test func(slowJobs)) {
	synctest.Test(t, func(t *testing.T) {
		work := func(ctx context.Context, task model.Task, _ *snapshot, send func(model.Event)) {
			select {
			case <-ctx.Done():
			case <-time.After(time.Second):
			}
			eviction, _ := task.(model.Eviction)
			send(model.Evicted{Eviction: eviction, Failed: ctx.Err() != nil})
		}
		test(slowJobs{newRunner(work, newInbox(t.Context().Done()), new(sync.WaitGroup)), t})
	})
}

func job(key any, name string) model.Job {
	return model.Job{Key: key, Task: model.Eviction{Reason: name}}
}

func (s slowJobs) plan(jobs ...model.Job) {
	s.follow(s.t.Context(), jobs, nil)
}

// wantAnswers waits for all workers, and checks which answers the loop would pass to the core.
func (s slowJobs) wantAnswers(want ...string) {
	s.t.Helper()
	s.tasks.Wait()
	var got []string
	for len(s.inbox.messages) > 0 {
		m := <-s.inbox.messages
		if answer, _ := m.event.(model.Evicted); !m.stale() {
			got = append(got, answer.Eviction.Reason)
		}
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		s.t.Errorf("got the answers %q, want %q", got, want)
	}
}

func TestAJobRunsOnceHoweverOftenItIsListed(t *testing.T) {
	withSlowJobs(t, func(s slowJobs) {
		for range 5 {
			s.plan(job(1, "a"), job(netip.AddrPort{}, "b"))
			time.Sleep(700 * time.Millisecond)
		}
		s.wantAnswers("a", "b")
	})
}

func TestAJobThatLeavesThePlanIsCancelled(t *testing.T) {
	withSlowJobs(t, func(s slowJobs) {
		began := time.Now()
		s.plan(job(1, "a"))
		s.plan()
		s.wantAnswers()
		if took := time.Since(began); took != 0 {
			s.t.Errorf("the worker ran for another %s", took)
		}
		s.plan(job(1, "again"))
		s.wantAnswers("again")
	})
}

// A survey of the old config's VIPs must not overwrite what is known of the new ones.
func TestAnAnswerIsDroppedIfItsJobIsCancelledWhileItWaitsInTheInbox(t *testing.T) {
	withSlowJobs(t, func(s slowJobs) {
		s.plan(job(1, "old"))
		s.tasks.Wait()
		s.plan(job(2, "new"))
		s.wantAnswers("new")
	})
}

func TestAJobWithNoKeyRunsToItsEnd(t *testing.T) {
	withSlowJobs(t, func(s slowJobs) {
		s.plan(job(nil, "a"), job(nil, "a"))
		s.plan()
		s.wantAnswers("a", "a")
	})
}

func TestARequestEndsWhenTheAgentStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := newInbox(ctx.Done()).request(message{event: model.Tick{}}); err == nil {
			t.Error("it succeeded, though no loop ran")
		}
	})
}
