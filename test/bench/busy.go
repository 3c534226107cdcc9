package main

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/apivip/apivip/test/lab"
)

// busyCPUs is CPU time over wall time. Near the number of CPUs, a run measures
// the queue for them and not the contenders.
type busyCPUs struct{ controlPlane, workers float64 }

// measureCPUs takes that period to do it.
func measureCPUs(t lab.T, period time.Duration, servers []*lab.Server, workers []*lab.Machine) busyCPUs {
	read := func() (onServers, onWorkers time.Duration) {
		for _, s := range servers {
			onServers += cpuTime(t, s.Machine)
		}
		for _, m := range workers {
			onWorkers += cpuTime(t, m)
		}
		return onServers, onWorkers
	}
	began := time.Now()
	serversBefore, workersBefore := read()
	time.Sleep(period)
	serversAfter, workersAfter := read()
	wall := time.Since(began).Seconds()
	return busyCPUs{(serversAfter - serversBefore).Seconds() / wall, (workersAfter - workersBefore).Seconds() / wall}
}

func cpuTime(t lab.T, m *lab.Machine) time.Duration {
	var microseconds int64
	stat, err := os.ReadFile(filepath.Join(m.Cgroup, "cpu.stat"))
	if err == nil {
		_, err = fmt.Sscanf(string(stat), "usage_usec %d", &microseconds)
	}
	if err != nil {
		t.Fatalf("read the CPU time of %s: %v", m, err)
	}
	return time.Duration(microseconds) * time.Microsecond
}
