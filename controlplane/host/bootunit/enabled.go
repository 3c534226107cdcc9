package bootunit

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/apivip/apivip/controlplane/host/safefile"
)

// unitDirs are the systemd directories that survive a reboot, in order of precedence.
var unitDirs = []string{"/etc/systemd/system", "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"}

var restoreCommand = regexp.MustCompile(`(?m)^\s*ExecStart\s*=\s*[-+!]*"?([^\s"]+)"?\s+restore\b`)

// ErrNoUnit says that the boot unit was never installed.
var ErrNoUnit = errors.New("there is no " + filepath.Base(Unit))

// RestoresAtBoot fails unless the unit, the agent's own or the shipped one, is
// enabled and has its program. It reads files, as a pod has no systemctl.
func (h Host) RestoresAtBoot() error {
	name := filepath.Base(Unit)
	var (
		unit    string
		enabled bool
	)
	for _, dir := range unitDirs {
		if _, err := os.Lstat(filepath.Join(h.Root, dir, name)); err == nil && unit == "" {
			unit = filepath.Join(dir, name)
		}
		for _, pattern := range []string{"*.wants", "*.requires"} {
			links, _ := filepath.Glob(filepath.Join(h.Root, dir, pattern, name)) // after an error there are no links
			enabled = enabled || len(links) > 0
		}
	}
	if unit == "" {
		return ErrNoUnit
	}
	content, err := safefile.ReadIn(h.Root, unit)
	if err != nil && !errors.Is(err, os.ErrNotExist) { // a masked unit is a link, which may lead nowhere
		return fmt.Errorf("cannot read %s: %w", unit, err)
	}
	command := restoreCommand.FindSubmatch(content)
	switch {
	case command == nil:
		return fmt.Errorf("%s is masked, or does not run `apivip restore`", unit)
	case !enabled:
		return fmt.Errorf("%s is not enabled", name)
	}
	// systemd looks for a bare name by itself.
	if program := string(command[1]); filepath.IsAbs(program) && !h.canRun(program) {
		return fmt.Errorf("%s runs %s, which is missing or not executable", name, program)
	}
	return nil
}

func (h Host) canRun(program string) bool {
	info, err := safefile.StatIn(h.Root, program)
	return err == nil && info.Mode()&0o111 != 0
}

// BySystemd fails with os.ErrNotExist if the host was booted by something else.
func (h Host) BySystemd() error {
	_, err := os.Stat(h.path(systemdRuns))
	return err
}
