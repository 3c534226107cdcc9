//go:build !linux

package safefile

import (
	"errors"
	"os"
)

// Only an agent's pod sees a host below another root, and agents run on Linux.
func openBelow(string, string) (*os.File, error) { return nil, errors.ErrUnsupported }
