package main

import (
	"encoding/json"
	"errors"
	"io"
	"log"
	"net"
	"os"
	"time"
)

// meterCommand makes this program the client of one round. The hooks go by
// cgroup, so that has to be a process on the lab's machine.
const meterCommand = "meter"

const (
	connects   = 500
	roundTrips = 2000
	bulkBytes  = 64 << 20
	meterLimit = time.Minute
)

// reading is one round's result for one path to an echo server.
type reading struct {
	Connect   time.Duration // median, until a first byte has come back
	RoundTrip time.Duration // median, of one byte
	Bulk      time.Duration // to have bulkBytes echoed
}

func meter(address string) {
	time.AfterFunc(meterLimit, func() { log.Fatalf("a round through %s took over %v", address, meterLimit) })
	result, err := measure(address)
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(result)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func measure(address string) (result reading, err error) {
	var times []time.Duration
	for range connects {
		start := time.Now()
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return result, err
		}
		err = ping(conn)
		times = append(times, time.Since(start))
		if err := errors.Join(err, conn.Close()); err != nil {
			return result, err
		}
	}
	result.Connect = quantile(times, 0.5)

	conn, err := net.Dial("tcp", address)
	if err != nil {
		return result, err
	}
	defer conn.Close()
	times = nil
	for range roundTrips {
		start := time.Now()
		if err := ping(conn); err != nil {
			return result, err
		}
		times = append(times, time.Since(start))
	}
	result.RoundTrip = quantile(times, 0.5)

	start := time.Now()
	err = pump(conn)
	result.Bulk = time.Since(start)
	return result, err
}

func ping(conn net.Conn) error {
	var one [1]byte
	if _, err := conn.Write(one[:]); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, one[:])
	return err
}

// pump sends bulkBytes while it reads them back.
func pump(conn net.Conn) error {
	inChunks := func(move func([]byte) (int, error)) error {
		chunk := make([]byte, 256<<10)
		for left := bulkBytes; left > 0; {
			n, err := move(chunk[:min(left, len(chunk))])
			if err != nil {
				return err
			}
			left -= n
		}
		return nil
	}
	sent := make(chan error, 1)
	go func() { sent <- inChunks(conn.Write) }()
	return errors.Join(inChunks(conn.Read), <-sent)
}
