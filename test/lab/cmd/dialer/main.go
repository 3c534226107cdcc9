// Dialer makes the dials that the lab asks for, and reports what became of them.
package main

import (
	"cmp"
	"errors"
	"io"
	"log"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/apivip/apivip/test/lab/protocol"
	"github.com/apivip/apivip/test/lab/realpeer"
)

// streamFor bounds the load that a forgotten stream can cause.
const streamFor = 5 * time.Minute

func main() {
	if err := protocol.Serve(new(dialer).answer); err != nil {
		log.Fatal(err)
	}
}

type dialer struct {
	mu    sync.Mutex // guards dials
	dials protocol.Dials
}

func (d *dialer) answer(question protocol.DialerQuestion) protocol.Dials {
	if question.Dial == nil {
		return d.from(0)
	}
	options := *question.Dial
	count := cmp.Or(options.Count, 1)

	d.mu.Lock()
	first := len(d.dials)
	d.dials = append(d.dials, slices.Repeat(protocol.Dials{{Outcome: protocol.Pending}}, count)...)
	d.mu.Unlock()

	batch := func() {
		var dialling sync.WaitGroup
		for i := range count {
			dialling.Go(func() { d.dial(first+i, options) })
			if !options.Concurrent {
				dialling.Wait()
			}
		}
		dialling.Wait()
	}
	if options.Background {
		go batch()
	} else {
		batch()
	}
	return d.from(first)
}

func (d *dialer) from(first int) protocol.Dials {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.dials[first:])
}

func (d *dialer) update(i int, change func(*protocol.Dial)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change(&d.dials[i])
}

func (d *dialer) dial(i int, options protocol.DialOptions) {
	start := time.Now()
	socket, err := connect(options.To, options.UDP, start.Add(cmp.Or(options.Timeout, 3*time.Second)))
	result := protocol.Dial{Outcome: protocol.OutcomeOf(err), Took: time.Since(start)}
	result.Unrouted = result.Outcome == protocol.Unreachable && errors.As(err, new(unsentError))
	if err == nil {
		result.Local, result.PeerName = names(socket)
		if !options.NoPeer {
			if result.Peer, err = realpeer.Of(socket); err != nil {
				log.Printf("find the real peer of dial %d: %v", i, err)
			}
		}
		if options.Hold || options.Stream {
			result.End = protocol.Pending
			defer func() { go d.hold(i, socket, options.Stream) }()
		} else {
			socket.Close()
		}
	}
	d.update(i, func(dial *protocol.Dial) { *dial = result })
}

func (d *dialer) hold(i int, socket *os.File, stream bool) {
	defer socket.Close()
	sent := make(chan error, 1)
	if stream {
		go func() { sent <- send(socket) }()
	} else {
		sent <- nil
	}

	var err error
	for buffer := make([]byte, 32<<10); err == nil; {
		var n int
		n, err = socket.Read(buffer)
		d.update(i, func(dial *protocol.Dial) { dial.Received += int64(n) })
	}
	ended := time.Now()

	// The kernel tells the cause once. If the sender got it, we saw a mere EOF.
	_ = socket.SetWriteDeadline(ended) // fails only on a closed socket
	var cause syscall.Errno
	if errors.As(<-sent, &cause) && cause != syscall.EPIPE && errors.Is(err, io.EOF) {
		err = cause
	}
	d.update(i, func(dial *protocol.Dial) { dial.End, dial.EndedAt = protocol.OutcomeOf(err), ended })
}

func send(socket *os.File) error {
	chunk := make([]byte, 16<<10)
	for start := time.Now(); time.Since(start) < streamFor; {
		if _, err := socket.Write(chunk); err != nil {
			return err
		}
	}
	return nil
}
