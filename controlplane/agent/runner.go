package agent

import (
	"context"
	"slices"
	"sync"

	"github.com/apivip/apivip/controlplane/model"
)

// A worker carries out a task, and sends its answer. It is given the snapshot that ordered the task.
type worker func(ctx context.Context, task model.Task, at *snapshot, send func(model.Event))

// runner starts and cancels jobs as plans list them. It is for the loop's goroutine alone.
type runner struct {
	work    worker
	inbox   inbox
	tasks   *sync.WaitGroup
	running map[any]context.CancelFunc // by key
}

func newRunner(work worker, inbox inbox, tasks *sync.WaitGroup) *runner {
	return &runner{work: work, inbox: inbox, tasks: tasks, running: map[any]context.CancelFunc{}}
}

// follow cancels the jobs that are no longer listed, and starts those that are new.
func (r *runner) follow(ctx context.Context, jobs []model.Job, at *snapshot) {
	for key, cancel := range r.running {
		if !slices.ContainsFunc(jobs, func(job model.Job) bool { return job.Key == key }) {
			cancel()
			delete(r.running, key)
		}
	}
	for _, job := range jobs {
		switch {
		case job.Key == nil:
			r.start(ctx, job.Task, at)
		case r.running[job.Key] == nil:
			ctx, cancel := context.WithCancel(ctx)
			r.running[job.Key] = cancel
			r.start(ctx, job.Task, at)
		}
	}
}

func (r *runner) start(ctx context.Context, task model.Task, at *snapshot) {
	r.tasks.Go(func() {
		r.work(ctx, task, at, func(answer model.Event) { r.inbox.post(message{event: answer, cancelled: ctx.Done()}) })
	})
}

// jobsOf lists all the work that a snapshot calls for, the most urgent first.
func jobsOf(at *snapshot) (jobs []model.Job) {
	for _, eviction := range at.Evictions {
		jobs = append(jobs, model.Job{Task: eviction})
	}
	for _, drain := range at.Paced {
		jobs = append(jobs, model.Job{Key: drain, Task: drain})
	}
	for _, move := range at.Moves {
		jobs = append(jobs, model.Job{Key: move, Task: move})
	}
	if len(at.Comparison.Backends) > 0 {
		jobs = append(jobs, model.Job{Task: at.Comparison})
	}
	for _, probe := range at.Probes {
		jobs = append(jobs, model.Job{Task: probe})
	}
	return slices.Concat(at.Etcd.Jobs, jobs, at.Jobs, followersOf(at.config))
}
