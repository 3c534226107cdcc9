package main

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"time"
)

const (
	echoMeterCommand = "echo-meter"

	connectTask   task = "connect"
	roundTripTask task = "round trip"
	bulkTask      task = "bulk"

	connectsPerTurn   = 3
	roundTripsPerTurn = 5
	bulkBytes         = 2 << 20
)

func echoMeterArgs(server netip.AddrPort) []string {
	return []string{echoMeterCommand, server.String()}
}

// newEchoMeter speaks plain TCP to an echo server.
func newEchoMeter(args []string) (meter, error) {
	address := args[0]
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return nil, err
	}
	out, in := make([]byte, 256<<10), make([]byte, 256<<10)
	return meter{
		connectTask:   medianOf(connectsPerTurn, func() (time.Duration, error) { return firstByte(address) }),
		roundTripTask: medianOf(roundTripsPerTurn, timed(func() error { return ping(conn) })),
		bulkTask: timed(func() error {
			sent := make(chan error, 1)
			go func() { sent <- moveBulk(conn.Write, out) }()
			return errors.Join(moveBulk(conn.Read, in), <-sent)
		}),
	}, nil
}

// firstByte times a connect and one byte's way there and back.
func firstByte(address string) (time.Duration, error) {
	start := time.Now()
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	err = ping(conn)
	took := time.Since(start)
	if err := errors.Join(err, conn.(*net.TCPConn).CloseWrite()); err != nil {
		return 0, err
	}
	// Or the far end's close would be timed as part of the next connect.
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		return 0, errors.Join(errors.New("the connection did not end in order"), err)
	}
	return took, nil
}

func ping(conn net.Conn) error {
	var one [1]byte
	if _, err := conn.Write(one[:]); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, one[:])
	return err
}

func moveBulk(move func([]byte) (int, error), chunk []byte) error {
	for left := bulkBytes; left > 0; {
		n, err := move(chunk[:min(left, len(chunk))])
		if err != nil {
			return err
		}
		left -= n
	}
	return nil
}
