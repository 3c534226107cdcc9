// Package chores turns a finished plan into the list of jobs that the agent runs.
package chores

import "github.com/apivip/apivip/controlplane/model"

// Chores is not safe for concurrent use.
type Chores struct{}

// Step hands an event to decide, which is the rest of the core, and adds the jobs to its plan.
func (c *Chores) Step(now model.Instant, event model.Event, decide func(model.Instant, model.Event) model.Plan) model.Plan {
	plan := decide(now, event)
	plan.Jobs = ordersOf(&plan)
	return plan
}

// ordersOf lists what the rest of the core has ordered, the most urgent first.
func ordersOf(plan *model.Plan) (jobs []model.Job) {
	for _, eviction := range plan.Evictions {
		jobs = append(jobs, model.Job{Task: eviction})
	}
	for _, drain := range plan.Paced {
		jobs = append(jobs, model.Job{Key: drain, Task: drain})
	}
	for _, move := range plan.Moves {
		jobs = append(jobs, model.Job{Key: move, Task: move})
	}
	if len(plan.Comparison.Backends) > 0 {
		jobs = append(jobs, model.Job{Task: plan.Comparison})
	}
	for _, probe := range plan.Probes {
		jobs = append(jobs, model.Job{Task: probe})
	}
	return jobs
}
