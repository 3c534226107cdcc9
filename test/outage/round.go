package outage

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

const (
	// LongestStagger bounds the pause before each fault and each repair.
	LongestStagger = 2 * time.Second
	// LongestStand bounds the time for which most faults stand by themselves.
	LongestStand = 8 * time.Second
)

// A Deck deals every kind of fault once before it deals any again.
type Deck struct {
	Size int // the number of kinds
	left []int
}

// Top returns the next kind, and leaves it on the deck.
func (d *Deck) Top(random *rand.Rand) int {
	if len(d.left) == 0 {
		d.left = random.Perm(d.Size)
	}
	return d.left[0]
}

// Take removes the kind that Top returned.
func (d *Deck) Take() { d.left = d.left[1:] }

// A Round is faults that stand together, in the order in which they strike.
type Round []Fault

// Add puts a fault into the round, unless it needs a part that another has taken.
func (r *Round) Add(f Fault) (added bool) {
	for _, other := range *r {
		if slices.ContainsFunc(f.Takes, func(p Part) bool { return slices.Contains(other.Takes, p) }) {
			return false
		}
	}
	*r = append(*r, f)
	slices.SortStableFunc(*r, func(a, b Fault) int { return cmp.Compare(b.Needs, a.Needs) })
	return true
}

func (r Round) String() string {
	var names []string
	for _, f := range r {
		if f.Victim == nil {
			names = append(names, f.Kind)
		} else {
			names = append(names, fmt.Sprintf("%s (%s)", f.Kind, f.Victim))
		}
	}
	return cmp.Or(strings.Join(names, ", "), "no fault")
}

// Play injects the faults, calls stand, mends them, and leaves a whole control plane.
// The agents may still be catching up when it returns.
func (c *Cluster) Play(round Round, stand func()) {
	ends := make([]func(), len(round))
	for i, f := range round {
		time.Sleep(c.UpTo(LongestStagger))
		if f.Prelude != nil {
			f.Prelude()
		}
		ends[i] = c.Ledger.Open(f.Harm)
		f.Inject()
	}
	stand()
	for i, f := range slices.Backward(round) {
		time.Sleep(c.UpTo(LongestStagger))
		if f.Repair != nil {
			f.Repair()
		}
		if f.Harm.Worker != nil {
			ends[i]()
		} else {
			defer ends[i]() // a server needs time to work again
		}
	}
	c.Revive()
}

// Pick returns one of the choices.
func Pick[T any](c *Cluster, choices []T) T { return choices[c.Random.IntN(len(choices))] }

// AnySeat draws a seat.
func (c *Cluster) AnySeat() *Seat { return &c.Seats[c.Random.IntN(len(c.Seats))] }

// TwoSeats draws two different seats.
func (c *Cluster) TwoSeats() (first, second *Seat) {
	order := c.Random.Perm(len(c.Seats))
	return &c.Seats[order[0]], &c.Seats[order[1]]
}

// AnyWorker draws a worker.
func (c *Cluster) AnyWorker() *Worker { return Pick(c, c.Workers) }

// UpTo draws a duration.
func (c *Cluster) UpTo(most time.Duration) time.Duration {
	return time.Duration(c.Random.Int64N(int64(most)))
}
