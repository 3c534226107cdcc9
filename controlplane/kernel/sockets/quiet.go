package sockets

import (
	"cmp"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// This file guesses when a connection has no request open. Only a drain relies on that, because
// it would otherwise cut the connection blindly at its deadline. etcd.go uses it to choose when to ask.
//
// TCP shows who spoke last, and when. That alone misleads: a watch's event may come
// between a request and its response, and a client that is silent now may be about
// to ask again. So a busy socket is sampled for a while, to learn how long its gaps
// last. It is cut part of the way into a gap, at a point where none has yet ended.
const (
	sampleEvery = 2 * time.Millisecond
	// A watch that is cut before it is a second old lists again, so wait at least that long.
	followFor = 1100 * time.Millisecond
	// A client that sent last may expect no answer, as when it acknowledges a ping.
	// It is given as long as an admission webhook gets by default.
	answerOverdue = 10 * time.Second
	// A client that has had an answer, and has sent nothing for this long, is only watching.
	listensAfter = 3 * time.Second
	// A shorter gap could pass between two samples.
	shortestGap = 3 * sampleEvery
	lateSample  = 3 * sampleEvery
	// The most that a client is given to notice a cut before it next asks.
	noticesWithin = 25 * time.Millisecond
)

// trafficPattern is what has been seen of one socket's traffic.
type trafficPattern struct {
	rhythmOnly bool // silence alone, however long, does not count

	began, sampled time.Time
	sent, received uint64    // bytes
	askedAt        uint64    // received, when the client last spoke
	lastData       time.Time // in either direction
	answered       bool      // at the last sample
	gaps           []gap     // the gaps that have ended, shortest first
	lastAsked      time.Time
	intervals      []time.Duration // from one time that the client spoke to the next; sorted
}

// A gap is a silence after the server has spoken.
type gap struct {
	length time.Duration
	answer uint64 // the bytes that had come since the client spoke
	// A gap that the server ends may have been a wait for a response.
	byClient bool
}

func (p *trafficPattern) follow(now time.Time, info *unix.TCPInfo) {
	lastData := now.Add(-milliseconds(min(info.Last_data_sent, info.Last_data_recv)))
	switch {
	case p.began.IsZero():
		p.began, p.lastData, p.askedAt = now, lastData, info.Bytes_received
	case info.Bytes_sent != p.sent || info.Bytes_received != p.received:
		if lastData.Before(p.sampled) { // the kernel's clock is the coarser
			lastData = p.sampled
		}
		if p.answered {
			p.gaps = append(p.gaps, gap{lastData.Sub(p.lastData), p.received - p.askedAt, info.Bytes_sent != p.sent})
			slices.SortFunc(p.gaps, func(a, b gap) int { return cmp.Compare(a.length, b.length) })
		}
		p.lastData = lastData
		if info.Bytes_sent != p.sent {
			if !p.lastAsked.IsZero() && now.Sub(p.lastAsked) > shortestGap { // or it is the same request
				p.intervals = append(p.intervals, now.Sub(p.lastAsked))
				slices.Sort(p.intervals)
			}
			p.askedAt, p.lastAsked = p.received, now
		}
	}
	p.sampled, p.sent, p.received, p.answered = now, info.Bytes_sent, info.Bytes_received, answered(info)
}

// quiet takes a sample at the socket, and reports whether now is the time to cut it.
func (p *trafficPattern) quiet(now time.Time, info *unix.TCPInfo) bool {
	// If we are short of CPU, so is the client, and its next request may be overdue.
	punctual := now.Sub(p.sampled) < lateSample
	p.follow(now, info)
	idle := now.Sub(p.lastData)
	switch {
	case info.Unacked > 0 || info.Notsent_bytes > 0:
		return false
	case !p.answered:
		return !p.rhythmOnly && idle >= answerOverdue
	case !p.rhythmOnly && milliseconds(info.Last_data_sent) >= listensAfter:
		return true
	case now.Sub(p.began) < followFor:
		return false
	}
	from, to := p.safest()
	return punctual && from <= idle && idle <= to && p.answerIsWhole(to) && !p.askingSoon(now) || !p.rhythmOnly && idle >= followFor
}

// answered reports whether the server sent data after the client last did. Within
// one tick of the kernel's clock, a bare acknowledgement afterwards says that it did not.
func answered(info *unix.TCPInfo) bool {
	return info.Last_data_recv < info.Last_data_sent ||
		info.Last_data_recv == info.Last_data_sent && info.Last_ack_recv >= info.Last_data_recv
}

// answerIsWhole tells a response from its headers, which a busy server sends ahead. It compares
// the bytes received with the smaller responses that came before a gap this long, because others may be far larger.
func (p *trafficPattern) answerIsWhole(gapOf time.Duration) bool {
	var usual []uint64
	for _, g := range p.gaps {
		if g.byClient && g.length >= gapOf {
			usual = append(usual, g.answer)
		}
	}
	slices.Sort(usual)
	return len(usual) > 0 && p.received-p.askedAt > usual[len(usual)/4]/2
}

// askingSoon reports whether the client's usual interval is nearly over. A late response makes for a short gap,
// and a client needs a moment to notice a reset before it next asks.
func (p *trafficPattern) askingSoon(now time.Time) bool {
	if len(p.intervals) == 0 {
		return false
	}
	since := now.Sub(p.lastAsked)
	past, _ := slices.BinarySearch(p.intervals, since)
	soon, _ := slices.BinarySearch(p.intervals, since+min(p.intervals[len(p.intervals)/2]/4, noticesWithin))
	return 4*(soon-past) >= len(p.intervals)-past
}

// safest returns the best range of idle times for a cut. That is the middle of a wide range in
// which no gap has ended, where the longer gaps were mostly ended by the client and not the server.
func (p *trafficPattern) safest() (from, to time.Duration) {
	from, to = followFor, followFor
	var (
		best               time.Duration
		byClient, byServer int
	)
	for i, longer := range slices.Backward(p.gaps) {
		var shorter time.Duration
		if i > 0 {
			shorter = p.gaps[i-1].length
		}
		if longer.byClient {
			byClient++
		} else {
			byServer++
		}
		width := longer.length - shorter
		score := width * time.Duration(byClient-1) / time.Duration(1+byServer) // a single long gap may be a stall
		if width >= shortestGap && score > best {
			best, from, to = score, shorter+width/5, longer.length-width/3
		}
	}
	return from, to
}

func milliseconds(n uint32) time.Duration { return time.Duration(n) * time.Millisecond }
