package failover

import "time"

// Asking the members. These requests stay on the control plane, so they can be frequent.
const (
	askPeriod = 250 * time.Millisecond
	// A member that has begun to fail is asked again sooner, so that the end of an election is seen at once.
	doubtPeriod = 50 * time.Millisecond

	shortestTimeout = 300 * time.Millisecond
	longestTimeout  = 2 * time.Second
	// Where etcd is always slow, a timeout is this many times as long as a recent answer took.
	slowFactor = 4
)

const (
	// To leave a member fails the writes that it holds, so a shorter stall is waited out.
	stallCounts = 700 * time.Millisecond
	// Where members stall in turn, each move would fail more writes. So after a move the next stall must last
	// this many times as long, up to the time after which etcd fails a write by itself. A calm time undoes that.
	patienceGrows, longestPatience = 4, 7 * time.Second
	calmAfter                      = 30 * time.Second
	// A member that fails for longer than an election takes has no quorum, even if no other passes either.
	quorumLostAfter = 5 * time.Second

	// The apiserver goes home when its member has been well for a while. That time
	// doubles whenever the member fails again soon after the apiserver has gone home.
	shortestStay, longestStay = 5 * time.Second, time.Minute
	relapseWithin             = 20 * time.Second
)

const (
	// To search for the apiserver takes a walk over all processes, so the pause grows while there is none.
	shortestFindPause, longestFindPause = time.Second, 10 * time.Second
	// Going home puts many questions to the apiserver, so the pause grows while some connections stay busy.
	shortestCutPause, longestCutPause = time.Second, time.Minute
)
