// Package bootunit makes a node restore its VIPs at boot. A reboot removes the pins, and a
// kubelet that dials a VIP cannot fetch the agent's pod without that VIP. The agent therefore leaves
// a copy of its binary on the host and, on such a node, a unit that runs before kubelet.
package bootunit

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/apivip/apivip/controlplane/host/safefile"
)

// What is put on the host.
const (
	Binary = "/opt/apivip/apivip"
	Unit   = "/etc/systemd/system/apivip-restore.service"
	// systemd does not look here. The unit waits here until kubelet needs it.
	preparedUnit = "/opt/apivip/apivip-restore.service"
	// This is what `systemctl enable` would make.
	unitLink = "/etc/systemd/system/multi-user.target.wants/apivip-restore.service"
)

// systemdRuns is what sd_booted(3) looks for. Other hosts have /etc/systemd too.
const systemdRuns = "/run/systemd/system"

// heading distinguishes apivip's unit from a unit that the operator wrote.
const heading = "# Written by the apivip agent. `apivip uninstall` removes it.\n"

const unitFormat = heading + `[Unit]
Description=Restore the apiserver's virtual IPs
RequiresMountsFor=%s %s
Before=kubelet.service k3s.service k3s-agent.service rke2-server.service rke2-agent.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=%s restore %s
TimeoutStartSec=60

[Install]
WantedBy=multi-user.target
`

// Host is a node's file system.
type Host struct {
	Root string // where it is seen: /, or /proc/1/root from a pod
}

func (h Host) path(name string) string { return filepath.Join(h.Root, name) }

// HasBinary reports whether some release is in place already.
func (h Host) HasBinary() bool {
	_, err := os.Stat(h.path(Binary))
	return err == nil
}

// Prepare puts a binary on the host, and beside it the text of its unit, for Enable.
// The flags are those of `apivip restore`. Nothing runs at boot yet.
func (h Host) Prepare(binary, stateDir string, flags []string) error {
	if err := h.installBinary(binary); err != nil {
		return fmt.Errorf("install %s: %w", Binary, err)
	}
	var quoted []string
	for _, flag := range append([]string{"--state-dir=" + stateDir}, flags...) {
		quoted = append(quoted, strings.ReplaceAll(quote(flag), "$", "$$"))
	}
	return h.write(preparedUnit, fmt.Appendf(nil, unitFormat, filepath.Dir(Binary), quote(stateDir), Binary, strings.Join(quoted, " ")))
}

// write replaces a file in one step, unless it has that text already.
func (h Host) write(name string, text []byte) error {
	if old, err := safefile.Read(h.path(name)); err == nil && bytes.Equal(old, text) {
		return nil
	}
	if err := safefile.Replace(h.path(name), bytes.NewReader(text), 0o644); err != nil {
		return fmt.Errorf("install %s: %w", name, err)
	}
	return nil
}

// CanEnable fails where Enable would refuse. The error is ErrNoUnit if no agent has called Prepare.
func (h Host) CanEnable() error {
	if safefile.Missing(h.path(preparedUnit)) || !h.canRun(Binary) {
		return ErrNoUnit
	}
	if err := h.BySystemd(); err != nil {
		return fmt.Errorf("the host was not booted by systemd: %w", err)
	}
	if !safefile.Missing(h.path(Unit)) && !h.HasUnit() {
		return fmt.Errorf("%s was not written by the agent, so it is left as it is", Unit)
	}
	return nil
}

// Enable installs the prepared unit, so that it runs at every boot.
func (h Host) Enable() error {
	if err := h.CanEnable(); err != nil {
		return err
	}
	unit, err := safefile.Read(h.path(preparedUnit))
	if err == nil {
		err = h.write(Unit, unit)
	}
	if err != nil {
		return err
	}
	return h.link()
}

// HasUnit reports whether a unit that an agent wrote is installed.
func (h Host) HasUnit() bool {
	unit, err := safefile.Read(h.path(Unit))
	return err == nil && bytes.HasPrefix(unit, []byte(heading))
}

// Disable removes the unit if an agent wrote it. The binary stays.
func (h Host) Disable() error {
	if !h.HasUnit() {
		return nil
	}
	return safefile.Remove([]string{h.path(unitLink), h.path(Unit)})
}

// Lock keeps others from deciding about the unit until unlock is called. It does
// nothing where there is no binary, and so no unit to install.
func (h Host) Lock() (unlock func()) {
	dir, err := os.Open(h.path(filepath.Dir(Binary)))
	if err != nil {
		return func() {}
	}
	_ = syscall.Flock(int(dir.Fd()), syscall.LOCK_EX) // a file system without locks is no reason to stop
	return func() { dir.Close() }
}

// quote quotes text so that systemd reads it as one word.
func quote(text string) string { return strings.ReplaceAll(strconv.Quote(text), "%", "%%") }

func (h Host) installBinary(binary string) error {
	if sum := digest(binary); sum != nil && bytes.Equal(sum, digest(h.path(Binary))) {
		return nil
	}
	content, err := os.Open(binary)
	if err != nil {
		return err
	}
	defer content.Close()
	if err := os.MkdirAll(filepath.Dir(h.path(Binary)), 0o755); err != nil {
		return err
	}
	return safefile.Replace(h.path(Binary), content, 0o755)
}

// digest returns nil for a file that cannot be read.
func digest(path string) []byte {
	f, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer f.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, f); err != nil {
		return nil
	}
	return hash.Sum(nil)
}

func (h Host) link() error {
	dir := filepath.Dir(h.path(unitLink))
	err := os.MkdirAll(dir, 0o755)
	if err == nil {
		err = os.Symlink(Unit, h.path(unitLink))
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("enable %s: %w", Unit, err)
	}
	// Sync, so that the change survives a power cut.
	return errors.Join(safefile.SyncDir(dir), safefile.SyncDir(filepath.Dir(dir)), safefile.SyncDir(h.path(filepath.Dir(filepath.Dir(Binary)))))
}

// Installed returns the paths of what Prepare and Enable have put there.
func (h Host) Installed() (paths []string) {
	names := []string{Binary, safefile.Draft(Binary), preparedUnit, safefile.Draft(preparedUnit), safefile.Draft(Unit)}
	if h.HasUnit() {
		names = append([]string{unitLink, Unit}, names...)
	}
	for _, name := range names {
		paths = append(paths, h.path(name))
	}
	return slices.DeleteFunc(paths, safefile.Missing)
}

// Remove deletes what Prepare and Enable have installed.
func (h Host) Remove() error {
	err := safefile.Remove(h.Installed())
	_ = syscall.Rmdir(h.path(filepath.Dir(Binary))) // this fails if other files are there, and the directory should then stay
	return err
}
