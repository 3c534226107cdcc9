package model

import "time"

// HeartbeatWriteTimeout is the longest that the write of a heartbeat with a sample takes.
const HeartbeatWriteTimeout = 2 * time.Second

// Sample is one look at an apiserver's requests in flight. The zero value is no sample.
type Sample struct {
	At     Instant       // by the clock of the agent beside that server
	Oldest time.Duration // no request that was open then had been open for longer
}

// Evidence is what a node knows of the requests on a server.
type Evidence struct {
	// Sampled says that the server's heartbeat carries samples, so that more can be expected.
	Sampled bool
	// Every request that was sent before EndedBefore had ended by AsOf. Both are zero until a sample has come live.
	EndedBefore, AsOf Instant
	// Quick says that the latest sample showed no slow request.
	Quick bool
}
