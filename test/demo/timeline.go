package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/apivip/apivip/test/lab"
)

const (
	rowEvery = time.Second
	maxRows  = 60 // while waiting for something
)

// timeline prints a row a second: what the agent thinks of each server, where
// the clients are, and how they fared.
type timeline struct {
	t       lab.T
	servers []*lab.Server
	agent   *lab.Agent
	clients lab.Clients

	began  time.Time
	rows   int
	before lab.ClientStats // as of the last row
}

func startTimeline(t lab.T, servers []*lab.Server, agent *lab.Agent, clients lab.Clients) *timeline {
	line := &timeline{t: t, servers: servers, agent: agent, clients: clients, began: time.Now()}
	clients.Reset()
	line.print("time", func(s *lab.Server) string { return s.Name }, "GETs", "failed")
	return line
}

func (line *timeline) announce(event string) { line.t.Logf("      ── %s", event) }

func (line *timeline) follow(period time.Duration) {
	for range period / rowEvery {
		line.nextRow()
	}
}

func (line *timeline) followUntil(check func() error) {
	var err error
	for range maxRows {
		err = check()
		line.nextRow()
		if err == nil {
			return
		}
	}
	line.t.Fatalf("after %v: %v", maxRows*rowEvery, err)
}

func (line *timeline) nextRow() {
	line.rows++
	time.Sleep(time.Until(line.began.Add(time.Duration(line.rows) * rowEvery)))
	now := line.clients.Stats()
	line.print(fmt.Sprintf("%.0fs", time.Since(line.began).Seconds()), line.describe,
		fmt.Sprint(now.Gets-line.before.Gets), fmt.Sprint(now.FailedGets-line.before.FailedGets))
	line.before = now
}

func (line *timeline) describe(s *lab.Server) string {
	verdict := "-"
	if line.agent.Running() {
		verdict = string(line.agent.Backend(s.Backend()).State)
	}
	return fmt.Sprintf("%-8s%s", verdict, strings.Repeat("●", len(line.clients.On(s))))
}

func (line *timeline) print(clock string, cell func(*lab.Server) string, gets, failed string) {
	var cells strings.Builder
	for _, s := range line.servers {
		fmt.Fprintf(&cells, "%-17s", cell(s))
	}
	line.t.Logf("%4s  %s%4s  %6s", clock, &cells, gets, failed)
}
