package sockets

import (
	"cmp"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// TCP shows who spoke last, and when. That alone misleads: a watch's event may come
// between a request and its response, and a client that is silent now may be about
// to ask again. So a busy socket is followed for a while, and cut at a depth of
// silence at which none of its silences has been seen to end.
const (
	// Also the age below which a watch that is cut lists again.
	followFor = 1100 * time.Millisecond
	// A client may have the last word and wait for nothing, as when it acknowledges
	// a ping. This is how long an admission webhook gets by default.
	lastWordLapses = 10 * time.Second
	// One that has had an answer, and has asked nothing for this long, only listens.
	listensAfter = 3 * time.Second
	// A narrower one could pass between two glances.
	leastLull  = 3 * glanceEvery
	lateGlance = 3 * glanceEvery
)

// rhythm is what has been seen of one socket's traffic.
type rhythm struct {
	began, glanced time.Time
	sent, received uint64    // bytes
	askedAt        uint64    // received, when the client last spoke
	lastData       time.Time // in either direction
	answered       bool      // at the last glance
	lulls          []lull    // those that have ended, the shortest first
	lastAsked      time.Time
	beats          []time.Duration // from one time that the client spoke to the next; sorted
}

// A lull is a silence after the server has spoken.
type lull struct {
	length time.Duration
	answer uint64 // the bytes that had come since the client spoke
	// One that the server ends may have been a wait for a response.
	byClient bool
}

func (r *rhythm) follow(now time.Time, info *unix.TCPInfo) {
	lastData := now.Add(-milliseconds(min(info.Last_data_sent, info.Last_data_recv)))
	switch {
	case r.began.IsZero():
		r.began, r.lastData, r.askedAt = now, lastData, info.Bytes_received
	case info.Bytes_sent != r.sent || info.Bytes_received != r.received:
		if lastData.Before(r.glanced) { // the kernel's clock is the coarser
			lastData = r.glanced
		}
		if r.answered {
			r.lulls = append(r.lulls, lull{lastData.Sub(r.lastData), r.received - r.askedAt, info.Bytes_sent != r.sent})
			slices.SortFunc(r.lulls, func(a, b lull) int { return cmp.Compare(a.length, b.length) })
		}
		if r.lastData = lastData; info.Bytes_sent != r.sent {
			if !r.lastAsked.IsZero() && now.Sub(r.lastAsked) > leastLull { // or it is the same request
				r.beats = append(r.beats, now.Sub(r.lastAsked))
				slices.Sort(r.beats)
			}
			r.askedAt, r.lastAsked = r.received, now
		}
	}
	r.glanced, r.sent, r.received, r.answered = now, info.Bytes_sent, info.Bytes_received, answered(info)
}

// quiet takes a glance at the socket, and reports whether now is the time to cut it.
func (r *rhythm) quiet(now time.Time, info *unix.TCPInfo) bool {
	// If we are short of CPU, so is the client, and its next request may be overdue.
	punctual := now.Sub(r.glanced) < lateGlance
	r.follow(now, info)
	idle := now.Sub(r.lastData)
	switch {
	case info.Unacked > 0 || info.Notsent_bytes > 0:
		return false
	case !r.answered:
		return idle >= lastWordLapses
	case milliseconds(info.Last_data_sent) >= listensAfter:
		return true
	case now.Sub(r.began) < followFor:
		return false
	}
	from, to := r.safest()
	return punctual && from <= idle && idle <= to && r.answerIsWhole() && !r.askingSoon(now) || idle >= followFor
}

// answered reports whether the server sent data after the client last did. Within
// one tick of the kernel's clock, a bare acknowledgement afterwards says that it did not.
func answered(info *unix.TCPInfo) bool {
	return info.Last_data_recv < info.Last_data_sent ||
		info.Last_data_recv == info.Last_data_sent && info.Last_ack_recv >= info.Last_data_recv
}

// answerIsWhole tells a response from its headers, which a busy server sends ahead.
func (r *rhythm) answerIsWhole() bool {
	var usual []uint64
	for _, l := range r.lulls {
		if l.byClient {
			usual = append(usual, l.answer)
		}
	}
	slices.Sort(usual)
	return len(usual) > 0 && r.received-r.askedAt > usual[len(usual)/2]/2
}

// askingSoon goes by the client's own beat. A late response makes for a short lull,
// and a client needs a moment to notice a reset before it next asks.
func (r *rhythm) askingSoon(now time.Time) bool {
	if len(r.beats) == 0 {
		return false
	}
	since := now.Sub(r.lastAsked)
	past, _ := slices.BinarySearch(r.beats, since)
	soon, _ := slices.BinarySearch(r.beats, since+r.beats[len(r.beats)/2]/4)
	return 4*(soon-past) >= len(r.beats)-past
}

// safest returns the middle of the best stretch in which no lull ended: one
// that is wide, and lasted through by lulls that the client ends and not the server.
func (r *rhythm) safest() (from, to time.Duration) {
	from, to = followFor, followFor
	var (
		best               time.Duration
		byClient, byServer int
	)
	for i, longer := range slices.Backward(r.lulls) {
		var shorter time.Duration
		if i > 0 {
			shorter = r.lulls[i-1].length
		}
		if longer.byClient {
			byClient++
		} else {
			byServer++
		}
		width := longer.length - shorter
		score := width * time.Duration(byClient-1) / time.Duration(1+byServer) // one alone may be a stall
		if width >= leastLull && score > best {
			best, from, to = score, shorter+width/5, longer.length-width/3
		}
	}
	return from, to
}

func milliseconds(n uint32) time.Duration { return time.Duration(n) * time.Millisecond }
