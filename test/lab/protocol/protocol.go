// Package protocol is what the lab and its client programs say to each other:
// one JSON question on standard input, one JSON answer on standard output.
package protocol

import (
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
)

// Serve answers questions until standard input ends.
func Serve[Question, Answer any](answer func(Question) Answer) error {
	questions, answers, err := streams()
	if err != nil {
		return err
	}
	in, out := json.NewDecoder(questions), json.NewEncoder(answers)
	for {
		var question Question
		if err := in.Decode(&question); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := out.Encode(answer(question)); err != nil {
			return err
		}
	}
}

// Outcome is how a dial or a connection fared: one of the constants, or else
// the text of an error.
type Outcome string

// The outcomes that tests tell apart.
const (
	Pending     Outcome = "pending"
	OK          Outcome = "ok"
	Refused     Outcome = "refused"     // ECONNREFUSED
	Unreachable Outcome = "unreachable" // EHOSTUNREACH or ENETUNREACH
	TimedOut    Outcome = "timed out"
	EOF         Outcome = "EOF"
	Reset       Outcome = "reset"   // ECONNRESET
	Aborted     Outcome = "aborted" // ECONNABORTED, as from SOCK_DESTROY
	Closed      Outcome = "closed"  // by the client itself
)

// OutcomeOf names an error.
func OutcomeOf(err error) Outcome {
	switch {
	case err == nil:
		return OK
	case errors.Is(err, syscall.ECONNREFUSED):
		return Refused
	case errors.Is(err, syscall.EHOSTUNREACH), errors.Is(err, syscall.ENETUNREACH):
		return Unreachable
	case errors.Is(err, syscall.ETIMEDOUT), errors.Is(err, os.ErrDeadlineExceeded):
		return TimedOut
	case errors.Is(err, io.EOF):
		return EOF
	case errors.Is(err, syscall.ECONNRESET):
		return Reset
	case errors.Is(err, syscall.ECONNABORTED):
		return Aborted
	case errors.Is(err, net.ErrClosed):
		return Closed
	}
	return Outcome(err.Error())
}
