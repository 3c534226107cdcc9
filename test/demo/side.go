package main

import (
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/apivip/apivip/test/lab"
)

// How a client is drawn.
const (
	working, waiting = "●", "○"
	waitingAfter     = 500 * time.Millisecond
)

// side is one machine's part of the timeline: where its clients are, how they
// fare, and what apivip thinks of each server.
type side struct {
	name    string
	clients lab.Clients
	state   func(*lab.Server) string // what apivip says of a server; nil on a side without apivip

	gets int // as of the last row
}

func (s *side) reset() {
	s.clients.Reset()
	s.gets = 0
}

func (s *side) title(servers []*lab.Server) string {
	return fmt.Sprintf("%-*s", utf8.RuneCountInString(s.header(servers)), s.name)
}

func (s *side) header(servers []*lab.Server) string {
	return s.cells(servers, func(server *lab.Server) string { return server.Name }, "GETs")
}

func (s *side) row(servers []*lab.Server) string {
	marks, before := map[string]string{}, s.gets
	s.gets = 0
	for _, client := range s.clients {
		stats, mark := client.Stats(), working
		if time.Since(stats.LastSuccess) > waitingAfter {
			mark = waiting
		}
		marks[stats.Server] += mark
		s.gets += stats.Gets
	}
	return s.cells(servers, func(server *lab.Server) string {
		if s.state == nil {
			return marks[server.Name]
		}
		return s.state(server) + " " + marks[server.Name]
	}, fmt.Sprint(s.gets-before))
}

func (s *side) cells(servers []*lab.Server, cell func(*lab.Server) string, gets string) string {
	width := max(len(s.clients), len(servers[0].Name)) + 1 // all may end up on one server
	if s.state != nil {
		width += len("returning")
	}
	var text strings.Builder
	for _, server := range servers {
		fmt.Fprintf(&text, "%-*s", width, cell(server))
	}
	return fmt.Sprintf("%s%4s", &text, gets)
}
