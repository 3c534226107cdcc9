package model

import (
	"net/netip"
	"time"
)

// PingPeriod is how long a held connection is idle before its server is pinged.
const PingPeriod = 10 * time.Second

// KeepalivePeriod is how often the kernel tests an idle held connection.
const KeepalivePeriod = time.Second

// LossDials is how many dials the check Loss makes. Where a tenth of the packets is lost,
// they all get through at the first try about once in five thousand times.
const LossDials = 40

// Check is a question that can be put to a backend.
type Check string

// The checks.
const (
	Dial      Check = "dial"      // does a fresh TCP connection get an answer?
	Readyz    Check = "readyz"    // does /readyz pass? Its answer may be cached.
	Quorum    Check = "quorum"    // does a read succeed that needs etcd's quorum?
	Visit     Check = "visit"     // does that read succeed on a new connection, as a new client would make it?
	Lag       Check = "lag"       // does that read end in a time that is ample for another backend?
	Loss      Check = "loss"      // do all of many dials get through at the first try?
	Handshake Check = "handshake" // does a fresh connection get through TLS?
	Requests  Check = "requests"  // how old is the oldest request in flight? For the local apiserver only.
	Balancer  Check = "balancer"  // does the load balancer at an adopted address complete a handshake?

	// These two ask about the etcd member on this machine, and name no backend.
	EtcdHealth     Check = "etcd-health"     // does it answer a read that needs the quorum?
	EtcdMembership Check = "etcd-membership" // do the other members still count it?
)

// Reads reports whether the check is a read of the API that needs etcd's quorum.
func (c Check) Reads() bool { return c == Quorum || c == Visit || c == Lag }

// OfEtcd reports whether the check is about the local etcd member.
func (c Check) OfEtcd() bool { return c == EtcdHealth || c == EtcdMembership }

// Probe orders one check of one backend.
type Probe struct {
	Pool    Pool
	Backend netip.AddrPort
	Check   Check
	Name    string // the server name to ask a load balancer for
	Began   Instant
	Timeout time.Duration
	// Anonymous says that the backend may not be sent credentials, so a handshake stands in for the request.
	Anonymous bool
}

// Asks returns the check that is actually made. In a pool that is checked by TCP, a dial replaces every request.
func (p Probe) Asks() Check {
	if p.Pool.TCP {
		return Dial
	}
	if p.Anonymous {
		return Handshake
	}
	return p.Check
}

// Result is how a probe ended.
type Result string

// The results.
const (
	Passed       Result = "passed"
	Refused      Result = "refused"      // nothing listens
	Unanswered   Result = "unanswered"   // no connection was established
	Foreign      Result = "foreign"      // the certificate is not this cluster's
	Unopened     Result = "unopened"     // a visit did not get through its handshakes
	Hung         Result = "hung"         // connected, but no response in time
	Failed       Result = "failed"       // an error status, or a broken connection
	ShuttingDown Result = "shutdown"     // /readyz says so
	Unauthorized Result = "unauthorized" // 401
	Forbidden    Result = "forbidden"    // 403
	Lossy        Result = "lossy"        // some dials got through, and some packets did not
	Absent       Result = "absent"       // a surviving etcd member's list lacks ours
	Throttled    Result = "throttled"    // 429
	Inconclusive Result = "inconclusive" // a fault of this node's own
)

// Withholds reports whether the server declined to answer this agent, which says nothing of its health.
func (r Result) Withholds() bool { return r == Unauthorized || r == Forbidden || r == Throttled }

// ProbeCause says why a probe had its result, where the result has several causes with different
// remedies. It is empty for any other cause.
type ProbeCause string

// The causes of a probe's result.
const (
	TimedOut    ProbeCause = "timeout" // the probe is Unanswered, and no error came back either
	EtcdUnready ProbeCause = "etcd"    // the probe Failed, and /readyz names an etcd check
)
