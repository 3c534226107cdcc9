package sockets

import "time"

const (
	// A WINDOW_UPDATE of HTTP/2 in a record of TLS 1.3. A client sends one for each 4 kB of watch
	// events. The headers of a request to the apiserver are longer, however well they compress.
	windowUpdateSize = 13 + 22
	// No write is shorter. It is writes that matter, as client-go repeats a GET that meets a cut.
	shortestWrite = 100

	// kubelet renews its Lease after a pause of this long.
	kubeletPause = 10 * time.Second
	// A client that is short of CPU may take this long to notice a cut.
	clearOfWrite = 1200 * time.Millisecond
)

// sends is what successive readings have shown of when a client speaks.
type sends struct {
	bytes uint64
	// Both times are upper bounds, because the first reading does not tell what was sent.
	lastRequest, lastWrite time.Time
	interval               time.Duration // between the last two writes; zero until one has been seen
	writeEnded             time.Time     // the last write had ended by then; zero until that is known
}

func (s *sends) note(now time.Time, seen *activity, e Evidence) {
	at, size := now.Add(-milliseconds(seen.Last_data_sent)), seen.Bytes_sent-s.bytes
	s.bytes = seen.Bytes_sent
	switch {
	case s.lastRequest.IsZero():
		s.lastRequest, s.lastWrite = at, at
	case size >= shortestWrite:
		*s = sends{bytes: s.bytes, lastRequest: at, lastWrite: at, interval: max(kubeletPause, at.Sub(s.lastWrite))}
	case size != 0 && size != windowUpdateSize:
		s.lastRequest = at
	}
	if s.writeEnded.IsZero() && s.lastWrite.Before(e.EndedBefore) {
		s.writeEnded = e.AsOf
	}
}

// A write that begins between a cut and the moment when the client notices it would fail. So a
// connection that is idle is still not cut when its next write may be near.

// clear reports whether the next write is some way off, or the client is not one that writes regularly.
func (s *sends) clear(now time.Time) bool {
	irregular := !s.writeEnded.IsZero() && now.Sub(s.writeEnded) > kubeletPause+clearOfWrite
	return now.Sub(s.lastWrite) < s.interval-clearOfWrite || irregular && !s.writeDue(now)
}

// writeDue is the looser test, for a drain, which has no time to learn the interval.
func (s *sends) writeDue(now time.Time) bool {
	return (now.Sub(s.lastWrite) - max(s.interval, kubeletPause)).Abs() < clearOfWrite
}
