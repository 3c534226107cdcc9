package agent

import (
	"errors"

	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/model"
)

// message is an event on its way to the loop.
type message struct {
	event     model.Event
	cancelled <-chan struct{} // closed if the job that sent the event has been cancelled
	config    *config.Config  // that comes into force with the event
	reply     chan *snapshot  // for a sender that waits until the plan has been carried out
}

// stale is asked by the loop, which is also what cancels jobs, so no answer of a cancelled job slips through.
func (m message) stale() bool {
	select {
	case <-m.cancelled:
		return true
	default:
		return false
	}
}

// inbox carries messages from any goroutine to the loop.
type inbox struct {
	messages chan message
	closed   <-chan struct{} // when the agent stops
}

func newInbox(closed <-chan struct{}) inbox { return inbox{make(chan message, 256), closed} }

func (in inbox) post(m message) {
	select {
	case in.messages <- m:
	case <-in.closed:
	}
}

func (in inbox) send(event model.Event) { in.post(message{event: event}) }

// request returns the snapshot that follows from a message.
func (in inbox) request(m message) (*snapshot, error) {
	m.reply = make(chan *snapshot, 1)
	in.post(m)
	select {
	case after := <-m.reply:
		return after, nil
	case <-in.closed:
		return nil, errors.New("the agent is stopping; try again when it is back")
	}
}
