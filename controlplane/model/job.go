package model

// Job is work that a plan asks the agent to do.
type Job struct {
	// Key identifies a job from one plan to the next, and must be comparable. The job starts when
	// its key first appears, and is cancelled when a plan no longer has it. A job with no key
	// is listed by one plan only, and runs to its end.
	Key  any
	Task Task
}

// Task says what a job is to do. Each kind of task names the event that answers it.
type Task interface{ task() }

func (Probe) task()      {}
func (Comparison) task() {}
func (Eviction) task()   {}
func (MoveOrder) task()  {}
