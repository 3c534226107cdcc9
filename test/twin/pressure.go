package main

import (
	"fmt"
	"os"
	"runtime"
)

// With more threads than this waiting for each core, requests take a second by chance alone.
const overloadedAbove = 15.0

// pressure follows how busy the real machine is, whoever keeps it busy.
type pressure struct {
	sum     float64
	samples int
}

// sample returns the runnable threads for each core at this moment.
func (p *pressure) sample() (float64, error) {
	text, err := os.ReadFile("/proc/loadavg")
	if err != nil {
		return 0, err
	}
	var average, runnable float64
	if _, err := fmt.Sscanf(string(text), "%f %f %f %f/", &average, &average, &average, &runnable); err != nil {
		return 0, fmt.Errorf("read /proc/loadavg: %w", err)
	}
	now := runnable / float64(runtime.NumCPU())
	p.sum, p.samples = p.sum+now, p.samples+1
	return now, nil
}

func (p *pressure) mean() float64 { return p.sum / float64(max(1, p.samples)) }
