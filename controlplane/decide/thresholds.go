package decide

import (
	"time"

	"github.com/apivip/apivip/controlplane/model"
)

// The agent's own clock.
const (
	longestSleep = time.Second
	// While a probe is out the core wakes this often, so as to notice a stall.
	watchfulSleep = 200 * time.Millisecond
	// A wake-up this late means that the process stood still.
	stall        = 250 * time.Millisecond
	settleWithin = 2 * time.Second
)

// The known set.
const (
	// Room for a full map and for all that it replaced within forgetAfter.
	maxKnown = 256
	// An address that never served is not worth a day's probes.
	forgetUnprovenAfter = 10 * time.Minute
	// After a start, the sources get this long to speak before anything is forgotten.
	sourcesSpeakWithin = 5 * time.Minute
	// Deleting a Node must not readmit a server in mid-teardown, nor ban its address.
	drainOutlastsNode = 10 * time.Minute
)

// Verdicts.
const (
	failuresForDown = 2
	// /readyz caches its etcd check for some seconds, so one pass proves little.
	refutingPasses = 3
	refutingSpan   = 5 * time.Second
)

// Probes of /readyz.
const (
	// Longer than the apiserver's own 2 s for etcd, to hear its 500.
	readyzTimeout = 3 * time.Second
	healthyPeriod = 2 * time.Second
	downPeriod    = time.Second
	// For a backend under suspicion, and for all while none is active.
	urgentPeriod = 500 * time.Millisecond
	// Hints can come in floods.
	promptSpacing = time.Second
)

// Dials. Where a tenth of all dials is lost, eight in a row are lost once in
// a hundred million times.
const (
	dialsForSilence = 8
	dialSpacing     = 50 * time.Millisecond
	// Or four round trips, on a slow link.
	dialTimeout     = 500 * time.Millisecond
	hintedDialPause = 250 * time.Millisecond
	absentPeriod    = 2 * time.Second
	// The kernel's timers are a little late.
	keepaliveMissed = model.KeepalivePeriod + 100*time.Millisecond
	// With no held connection to tell a swamped server from a silent one.
	tcpSilenceLasts = 2 * time.Second
	// When this node's link returns, neighbours come back one by one, as ARP
	// tries each again. The first to answer says nothing about the others.
	linkSettles = 3 * time.Second
)

// The request budget. All agents together send at most 500 requests a second:
// these two shares on average, and what is left for their peaks, for heartbeats
// and for renewing watches.
const (
	probesPerSecond        = 300
	watchRestartsPerSecond = 100
	// A list and a watch for each of an agent's five watches, and its two polls.
	requestsPerRestart = 12
	// Assumed by an agent that may not count the Nodes.
	assumedNodes = 100
	// A new agent's first look at each backend does not wait for its turn.
	firstLookWithin = 5 * time.Second
)

// Packet loss. A sign of it is a retransmission to a backend that then answers.
const (
	signsOfLoss  = 3
	lossCounts   = 30 * time.Second
	linksSampled = 2
	// A lost SYN is sent again after a second.
	lossTimeout = 1200 * time.Millisecond
)

// Heartbeats, as they are read.
const (
	// While a backend's own agent vouches for it, others probe it this much less.
	vouchedSlowdown = 5
	// An apiserver closes a connection that has had no request for 90 s.
	longestVouched = time.Minute
	vouchingLasts  = model.HeartbeatPeriod * 5 / 2
	// What piled up on a watch while this process stood still is not live.
	deafAfterStall = time.Second
	// For this long a lagging watch may still deliver an author's former self.
	retiredFor = time.Minute
)

// Evictions.
const (
	errorsForEviction = 5 * time.Second
	// A server that only hangs may just be busy, and its clients would bring
	// their load to the others. One that says 401 may just be the first: each
	// remembers a good token for 10 s.
	hangsForEviction = 15 * time.Second
	// An apiserver gives its requests 60 s to finish.
	lingerForEviction = 90 * time.Second

	softWindow     = time.Minute
	leastJitter    = 100 * time.Millisecond
	jitterPerAgent = 2 * time.Millisecond
	longestPause   = 30 * time.Second
	lastWordLasts  = 2 * time.Second
	evictionRetry  = 10 * time.Second
	// A drain that was held up, or began before the agent did, gets this part of the window.
	shortWindow = 3

	// Long enough to outlast an election.
	witnessTimeout = 3 * time.Second
	witnessSpacing = 500 * time.Millisecond
	// No pass comes from the cache of /readyz this long after the fault.
	cacheLasts   = 3 * time.Second
	witnessLasts = 10 * time.Second
)

// Heartbeats, as they are written. These probes stay on the machine.
const (
	localPeriod = time.Second

	etcdPeriod  = 250 * time.Millisecond
	etcdTimeout = time.Second
	// For a machine that may have no etcd, and for a verdict that is already in.
	etcdSlowPeriod = 2 * time.Second

	// The other members hear of a removal at about the time that ours does.
	membershipPeriod  = 50 * time.Millisecond
	membershipTimeout = time.Second
	membershipUrgency = 3 * time.Second

	// How long the local apiserver gets for a quorum read. It gets two tries, with
	// a witness between, and the second gets twice what the witness took. With the
	// local etcd gone, the first only starts the trial, and the second has these bounds.
	readTimeoutEtcdFailing = 600 * time.Millisecond
	firstReadTimeout       = 30 * time.Millisecond
	leastReadTimeout       = 90 * time.Millisecond
	mostReadTimeout        = 300 * time.Millisecond
	// An apiserver that still reads this long after the local etcd went has others.
	independentAfter = 2 * time.Second
)
