package maps

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// clockOffset is what a time namespace adds to this process's clock, and not to the programs'.
// SetLease reports the error, so no agent runs with a wrong clock.
var clockOffset, errClockOffset = readClockOffset()

// kernelTime reads the clock that the programs go by.
func kernelTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // every kernel has this clock
	return time.Duration(now.Nano()) - clockOffset
}

func readClockOffset() (time.Duration, error) {
	offsets, err := os.ReadFile("/proc/self/timens_offsets")
	if errors.Is(err, os.ErrNotExist) {
		return 0, nil // the kernel has no time namespaces
	}
	var offset unix.Timespec
	if err == nil {
		_, line, _ := strings.Cut(string(offsets), "monotonic")
		_, err = fmt.Sscan(line, &offset.Sec, &offset.Nsec)
	}
	return time.Duration(offset.Nano()), wrap("read the kernel's clock", err)
}
