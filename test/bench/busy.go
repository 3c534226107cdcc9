package main

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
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

// The scheduler gives a thread of this niceness a weight of 110, where one of none has 1,024.
// kubelet gives a pod that asks for the chart's 100m a weight of 102, and one that asks for a CPU 1,024.
const agentNiceness = 10

// saturate stands in for pods that ask for every CPU and use it, for that long.
func saturate(m *lab.Machine, agent *lab.Agent, period time.Duration) {
	agent.SetNiceness(agentNiceness)
	occupy(m, period)
}

func occupy(m *lab.Machine, period time.Duration) {
	for range runtime.NumCPU() {
		m.Start("timeout", fmt.Sprint(period.Seconds()), "sh", "-c", "while :; do :; done")
	}
}
