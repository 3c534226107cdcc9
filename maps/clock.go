package maps

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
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

// clockOffset is what a time namespace adds to this process's clock, and not to the programs'.
var clockOffset = sync.OnceValues(func() (time.Duration, error) {
	offsets, err := os.ReadFile("/proc/self/timens_offsets")
	if errors.Is(err, os.ErrNotExist) {
		return 0, nil // the kernel has no such namespaces
	}
	if err != nil {
		return 0, err
	}
	var offset unix.Timespec
	_, line, _ := strings.Cut(string(offsets), "monotonic")
	_, err = fmt.Sscan(line, &offset.Sec, &offset.Nsec)
	return time.Duration(offset.Nano()), err
})
