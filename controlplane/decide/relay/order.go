package relay

import "github.com/apivip/apivip/controlplane/model"

// Order puts one Node's reports in order. They come by two watches, either of which may lag.
type Order struct {
	incarnation string
	sequence    uint64 // the highest that was seen
	applied     uint64 // the highest that came live

	retired   string // the incarnation before this one
	retiredAt model.Instant
}

// Arrival is how a report compares with those before it.
type Arrival struct {
	Current bool // no later report has been seen
	Later   bool // it follows an earlier report from the same run of its agent
	News    bool // it came live, and is not the other watch's copy
}

// Take notes a report. A report is live if it was delivered as soon as it was written.
func (o *Order) Take(e model.Reported, live bool, now model.Instant) Arrival {
	r := e.Report
	later := r.Incarnation == o.incarnation && r.Sequence > o.sequence
	switch {
	case r.Incarnation == o.incarnation:
	case e.Delivery == model.Listed && o.incarnation != "":
		return Arrival{Current: true} // its age is unknown, so it displaces nothing and is no evidence
	case r.Incarnation == o.retired && now.Sub(o.retiredAt) < model.HeartbeatPeriod:
		return Arrival{} // a lagging watch is still delivering the previous run
	default:
		*o = Order{incarnation: r.Incarnation, retired: o.incarnation, retiredAt: now}
	}
	if r.Sequence < o.sequence {
		return Arrival{}
	}
	news := live && r.Sequence > o.applied
	o.sequence = r.Sequence
	if live {
		o.applied = r.Sequence
	}
	return Arrival{Current: true, Later: later, News: news}
}
