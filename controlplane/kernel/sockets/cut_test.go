package sockets

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/maps"
)

// fakeConn stands in for a connection whose client last sent a request at lastSent. It logs what is done to it.
type fakeConn struct {
	details
	state    stage
	lastSent time.Time

	rstOnly    bool   // as for another pool's client
	closes     bool   // the client closes as soon as it has a FIN
	ignores    string // the segments that a firewall drops
	holdErr    error
	destroyErr error

	held, gone bool
	log        []string
	at         map[string]time.Time // of the first such entry in the log
}

func (c *fakeConn) note(what string) (arrives bool) {
	if c.at == nil {
		c.at = map[string]time.Time{}
	}
	if c.at[what].IsZero() {
		c.at[what] = time.Now()
	}
	c.log = append(c.log, what)
	return !strings.Contains(c.ignores, what)
}

// story is the log, without immediate repeats.
func (c *fakeConn) story() string { return strings.Join(slices.Compact(slices.Clone(c.log)), " ") }

func (c *fakeConn) about() details { return c.details }
func (c *fakeConn) stage() stage   { return c.state }
func (c *fakeConn) prepare()       {}
func (c *fakeConn) takesFIN() bool { return c.held && !c.rstOnly }
func (c *fakeConn) resetServer()   { c.note("server") }
func (c *fakeConn) resetClient()   { c.gone = c.note("RST") || c.gone }

func (c *fakeConn) traffic() maps.Traffic { return maps.Requests }

func (c *fakeConn) read() (activity, error) {
	if c.gone {
		return activity{}, errGone
	}
	silent := uint32(time.Since(c.lastSent).Milliseconds())
	return activity{TCPInfo: unix.TCPInfo{Last_data_sent: silent, Last_data_recv: silent}}, nil
}

func (c *fakeConn) hold() error {
	c.note("hold")
	c.held = c.holdErr == nil
	return c.holdErr
}

func (c *fakeConn) release() {
	c.note("release")
	c.held = false
}

func (c *fakeConn) finishClient() {
	if !c.note("FIN") {
		return
	}
	c.state = finished
	if c.closes {
		c.state = clientClosed
	}
}

func (c *fakeConn) destroy() error {
	c.note("destroy")
	return c.destroyErr
}

func TestResetOrder(t *testing.T) {
	const unanswered = "hold server FIN server FIN server RST server RST server RST destroy"
	broken := errors.New("broken")
	for name, c := range map[string]struct {
		conn    fakeConn
		sendErr error
		story   string
		method  Method
		err     error
	}{
		"a client of the apiserver": {story: "hold server FIN RST server", method: ByReset},
		"another pool's client":     {conn: fakeConn{rstOnly: true}, story: "hold server RST", method: ByReset},
		"FINs are dropped":          {conn: fakeConn{ignores: "FIN"}, story: "hold server FIN server FIN server RST", method: ByReset},
		"everything is dropped":     {conn: fakeConn{ignores: "FIN RST"}, story: unanswered, method: Destroyed},
		"it cannot be destroyed":    {conn: fakeConn{ignores: "FIN RST", destroyErr: broken}, story: unanswered, method: Survived, err: broken},
		"nothing can be sent":       {sendErr: broken, story: "hold destroy", method: Destroyed, err: broken},
		"an MPTCP client":           {conn: fakeConn{details: details{multipath: true}}, method: SkippedMultipath},
		"it has just ended":         {conn: fakeConn{holdErr: errGone}, story: "hold"},
		"it cannot be held":         {conn: fakeConn{holdErr: broken}, story: "hold", err: broken},
	} {
		synctest.Test(t, func(t *testing.T) {
			c.conn.state = established
			cuts, err := resetBatch(batch{conns: []conn{&c.conn}, sendErr: c.sendErr})
			var want []Cut
			if c.method != "" {
				want = []Cut{{Method: c.method}}
			}
			if c.conn.story() != c.story || !slices.Equal(cuts, want) || !errors.Is(err, c.err) {
				t.Errorf("%s: did %q, and returned %v, %v", name, c.conn.story(), cuts, err)
			}
		})
	}
}

func TestTheRSTWaitsUntilTheClientHasClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		quick := &fakeConn{details: details{id: 1}, state: established, closes: true}
		slow := &fakeConn{details: details{id: 2}, state: established}
		if _, err := resetBatch(batch{conns: []conn{quick, slow}}); err != nil {
			t.Fatal(err)
		}
		for c, want := range map[*fakeConn]time.Duration{quick: firstPause, slow: closeWithin} {
			if waited := c.at["RST"].Sub(c.at["FIN"]); waited != want {
				t.Errorf("connection %d had its RST %v after its FIN, want %v", c.id, waited, want)
			}
		}
	})
}

func TestAHandshakeThatEndsDuringAResetIsFollowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		before, after := &fakeConn{state: connecting, ignores: "RST"}, &fakeConn{state: established}
		cuts, err := resetBatch(batch{conns: []conn{before}, findAgain: func([]conn) ([]conn, error) { return []conn{after}, nil }})
		if before.story() != "server RST" || after.story() != "hold server FIN RST server" || len(cuts) != 1 || err != nil {
			t.Errorf("did %q and then %q, and returned %v, %v", before.story(), after.story(), cuts, err)
		}
	})
}

// moveFakes moves connections for up to ten minutes. The server's oldest open request began at oldestRequest.
func moveFakes(t *testing.T, spread time.Duration, oldestRequest time.Time, conns ...conn) []Cut {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	return newMover(Node{}, Policy{Spread: spread, Evidence: func(netip.AddrPort) Evidence {
		return Evidence{Sampled: !oldestRequest.IsZero(), EndedBefore: oldestRequest, AsOf: time.Now()}
	}}).moveAll(ctx, conns)
}

func TestAMoveNeedsEvidenceThatNoRequestIsOpen(t *testing.T) {
	for name, c := range map[string]struct {
		conn          fakeConn
		oldestRequest time.Duration // after the client last sent; zero if there is no sample
		story         string
		cuts          int
	}{
		"there is no sample":      {},
		"its request may be open": {oldestRequest: -time.Second},
		"its request has ended":   {oldestRequest: time.Second, story: "hold FIN server RST server", cuts: 1},
		"another pool's client":   {conn: fakeConn{rstOnly: true}, oldestRequest: time.Second, story: "hold RST server", cuts: 1},
		"it cannot be held":       {conn: fakeConn{holdErr: errGone}, oldestRequest: time.Second, story: "hold"},
		"a miss leaves it working": {
			conn: fakeConn{ignores: "FIN"}, oldestRequest: time.Second, story: strings.TrimSpace(strings.Repeat("hold FIN release ", maxAttempts)),
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			c.conn.state, c.conn.lastSent = established, time.Now().Add(-time.Minute)
			var oldestRequest time.Time
			if c.oldestRequest != 0 {
				oldestRequest = c.conn.lastSent.Add(c.oldestRequest)
			}
			cuts := moveFakes(t, 0, oldestRequest, &c.conn)
			if c.conn.story() != c.story || len(cuts) != c.cuts {
				t.Errorf("%s: did %q, and returned %v", name, c.conn.story(), cuts)
			}
		})
	}
}

func TestMovesAreSpread(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count, spread = 200, 4 * time.Minute
		var conns []conn
		began := time.Now()
		for range count {
			conns = append(conns, &fakeConn{state: established, lastSent: began.Add(-time.Hour)})
		}
		cuts := moveFakes(t, spread, began, conns...)
		inFirstHalf := 0
		for _, c := range conns {
			if c.(*fakeConn).at["FIN"].Sub(began) < spread/2 {
				inFirstHalf++
			}
		}
		if len(cuts) != count || inFirstHalf < count/5 || inFirstHalf > count*4/5 {
			t.Errorf("%d of %d were cut, and %d in the first half of the time", len(cuts), count, inFirstHalf)
		}
	})
}
