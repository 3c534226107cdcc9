package maps

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// kernelTime reads the clock that the programs go by.
func kernelTime() (time.Duration, error) {
	var now unix.Timespec
	offset, err := clockOffset()
	if err = errors.Join(err, unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)); err != nil {
		return 0, fmt.Errorf("read the kernel's clock: %w", err)
	}
	return time.Duration(now.Nano()) - offset, nil
}

var knownOffset atomic.Pointer[time.Duration]

// clockOffset is what a time namespace adds to this process's clock, and not to the programs'.
func clockOffset() (time.Duration, error) {
	if known := knownOffset.Load(); known != nil {
		return *known, nil
	}
	offsets, err := os.ReadFile("/proc/self/timens_offsets")
	var offset unix.Timespec
	if errors.Is(err, os.ErrNotExist) {
		err = nil // the kernel has no such namespaces
	} else if err == nil {
		_, line, _ := strings.Cut(string(offsets), "monotonic")
		_, err = fmt.Sscan(line, &offset.Sec, &offset.Nsec)
	}
	if err == nil {
		knownOffset.Store(new(time.Duration(offset.Nano())))
	}
	return time.Duration(offset.Nano()), err
}
