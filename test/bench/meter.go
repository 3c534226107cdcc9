package main

import (
	"log"
	"os"
	"time"

	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/protocol"
)

// A meter is this program as the client of one path. The hooks go by cgroup, so
// that has to be a process on the lab's machine.
type meter map[task]func() (time.Duration, error)

// task is one turn's work. It is short, so that the turns of a round find the
// machine in the same mood.
type task string

// meters has the commands that make this program a meter.
var meters = map[string]func(args []string) (meter, error){
	echoMeterCommand: newEchoMeter,
	apiMeterCommand:  newAPIMeter,
}

// runMeter times a task whenever it is asked to. The lab shows its log after a failure.
func runMeter(command string, args []string) {
	m, err := meters[command](args)
	if err != nil {
		log.Fatal(err)
	}
	err = protocol.Serve(func(work task) time.Duration {
		took, err := m[work]()
		if err != nil {
			log.Fatalf("%s: %v", work, err)
		}
		return took
	})
	if err != nil {
		log.Fatal(err)
	}
}

func startMeter(t lab.T, on *lab.Host, args []string) lab.Remote {
	self, err := os.Executable()
	if err != nil {
		t.Fatalf("find this program: %v", err)
	}
	return on.StartRemote(on.Command(self, args...))
}

// medianOf repeats a step. The first is often slow, as it finds the CPU's
// caches filled by another path.
func medianOf(n int, step func() (time.Duration, error)) func() (time.Duration, error) {
	return func() (_ time.Duration, err error) {
		times := make([]time.Duration, n)
		for i := range times {
			if times[i], err = step(); err != nil {
				return 0, err
			}
		}
		return quantile(times, 0.5), nil
	}
}

func timed(step func() error) func() (time.Duration, error) {
	return func() (time.Duration, error) {
		start := time.Now()
		err := step()
		return time.Since(start), err
	}
}
