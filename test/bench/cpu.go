package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/test/lab"
)

// pinToOneCPU holds for this process and all that it starts from now on. Waking
// another CPU takes longer than a whole round trip, and varies more. On one CPU
// the figures show the work that each path takes.
func pinToOneCPU(t lab.T) {
	if err := moveThreadsToOneCPU(); err != nil {
		t.Fatalf("keep to one CPU: %v", err)
	}
}

func moveThreadsToOneCPU() error {
	var allowed, one unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return err
	}
	cpu := 0
	for !allowed.IsSet(cpu) {
		cpu++
	}
	one.Set(cpu)

	runtime.GOMAXPROCS(1)
	threads, err := os.ReadDir("/proc/self/task")
	if err != nil {
		return err
	}
	for _, thread := range threads {
		id, err := strconv.Atoi(thread.Name())
		if err == nil {
			err = unix.SchedSetaffinity(id, &one)
		}
		if err != nil && !errors.Is(err, unix.ESRCH) {
			return fmt.Errorf("move thread %s to CPU %d: %w", thread.Name(), cpu, err)
		}
	}
	return nil
}
