package sockets

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A client is traffic on one connection, by the millisecond.
type client struct {
	sends, receipts []int
	outstanding     map[int]bool
}

// asks makes a request every period. A watch's event comes before each response.
func (c *client) asks(random *rand.Rand, period, latency int) {
	for at := random.IntN(period); at < 20_000; at += period {
		took := latency + random.IntN(latency/2+1)
		c.sends, c.receipts = append(c.sends, at), append(c.receipts, at+took/2, at+took)
		for ms := at - 1; ms <= at+took; ms++ { // a reset takes a moment
			c.outstanding[ms] = true
		}
	}
	slices.Sort(c.sends)
	slices.Sort(c.receipts)
}

// info is what a kernel with a 4 ms tick says at that time.
func (c *client) info(now int) *unix.TCPInfo {
	latest := func(events []int) (age uint32, count uint64) {
		n, _ := slices.BinarySearch(events, now+1)
		if n == 0 {
			return 60_000, 0
		}
		return uint32(now/4*4 - events[n-1]/4*4), uint64(n)
	}
	var info unix.TCPInfo
	info.Last_data_sent, info.Bytes_sent = latest(c.sends)
	info.Last_data_recv, info.Bytes_received = latest(c.receipts)
	info.Last_ack_recv = info.Last_data_recv
	return &info
}

// cutAt follows the client from 5 s on, and returns when it would be cut, or zero.
func (c *client) cutAt() int {
	var pattern trafficPattern
	for now := 5000; now < 16_000; now += 2 {
		if pattern.quiet(time.UnixMilli(int64(now)), c.info(now)) {
			return now
		}
	}
	return 0
}

// These clients have a request outstanding for about a fifth of the time.
func TestABusySocketIsCutBetweenRequests(t *testing.T) {
	const clients = 300
	harmed := 0
	for seed := range uint64(clients) {
		random := rand.New(rand.NewPCG(seed, 0))
		c := client{outstanding: map[int]bool{}}
		for range 1 + seed%2 {
			c.asks(random, 100, 4+random.IntN(14))
		}
		if at := c.cutAt(); at == 0 || c.outstanding[at] {
			harmed++
		}
	}
	if harmed > clients/100 {
		t.Errorf("%d of %d were cut with a request outstanding, or left to the deadline", harmed, clients)
	}
}

// Like a daemon's, these requests keep their places in each second, and their answers differ in size.
func TestMixedRequestsLeaveAQuietMomentInTheFirstTurn(t *testing.T) {
	const clients = 300
	late, harmed := 0, 0
	for seed := range uint64(clients) {
		random := rand.New(rand.NewPCG(seed, 0))
		c := client{outstanding: map[int]bool{}}
		c.asks(random, 1000, 5)
		c.receipts = slices.Repeat(c.receipts, 3) // a write comes back in the watches too
		for at := random.IntN(500); at < 20_000; at += 501 {
			c.receipts = append(c.receipts, at, at) // as do those of others
		}
		c.asks(random, 500, 5)
		if at := c.cutAt(); at == 0 || milliseconds(uint32(at-5000)) > turnLasts {
			late++
		} else if c.outstanding[at] {
			harmed++
		}
	}
	if late+harmed > clients/100 {
		t.Errorf("of %d, %d were left to a later turn, and %d with a request outstanding", clients, late, harmed)
	}
}

// The socket comes to be followed just so that the first chance is the stumble.
func TestAStumblingServerIsWaitedOut(t *testing.T) {
	for name, receipts := range map[string][]int{
		"a response so late that the next request is due": {55, 60},
		"headers with no body":                            {5, 60},
	} {
		var c client
		for at := 0; at < 9000; at += 100 {
			arrivals := []int{9, 10}
			if at == 6100 {
				arrivals = receipts
			}
			c.sends = append(c.sends, at)
			c.receipts = append(c.receipts, at+arrivals[0], at+arrivals[1], at+arrivals[1], at+arrivals[1]) // the body is the larger
		}
		if at := c.cutAt(); at < 6200 || at > 6300 {
			t.Errorf("%s: cut at %d ms, want in the next interval", name, at)
		}
	}
}

func TestWhoSpokeLast(t *testing.T) {
	for name, c := range map[string]struct {
		client
		from, to int
	}{
		"idle":                        {client{}, 5000, 5000},
		"it only listens":             {client{sends: []int{100}, receipts: []int{4990, 5010}}, 5000, 5000},
		"a watch that has just begun": {client{sends: []int{4990}, receipts: []int{4995}}, 6000, 6200},
		"a slow request":              {client{sends: []int{4900}, receipts: []int{100, 7400}}, 7400, 8600},
		"a last word with no answer":  {client{sends: []int{4900}, receipts: []int{4800}}, 14_800, 15_000},
	} {
		if at := c.cutAt(); at < c.from || at > c.to {
			t.Errorf("%s: cut at %d ms, want from %d to %d", name, at, c.from, c.to)
		}
	}
}

func TestUnacknowledgedDataIsNeverQuiet(t *testing.T) {
	if new(trafficPattern).quiet(time.Now(), &unix.TCPInfo{Unacked: 1, Last_data_sent: 9000, Last_data_recv: 8000}) {
		t.Error("it would be cut")
	}
}
