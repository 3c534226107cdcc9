// Package bootunit makes a node restore its VIPs at boot. Pins die with the kernel,
// and kubelet needs the VIP to fetch the pod that would make it. So that pod
// leaves a copy of its binary on the host, and a unit that runs before kubelet.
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
	// This is what `systemctl enable` would make.
	unitLink = "/etc/systemd/system/multi-user.target.wants/apivip-restore.service"
)

// systemdRuns is what sd_booted(3) looks for. Other hosts have /etc/systemd too.
const systemdRuns = "/run/systemd/system"

// heading tells our unit from one that the operator wrote.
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

// Install puts a binary and its unit on the host, each in one step, and writes
// nothing that is there already. The flags are those of `apivip restore`.
func (h Host) Install(binary, stateDir string, flags []string) error {
	if err := h.installBinary(binary); err != nil {
		return fmt.Errorf("install %s: %w", Binary, err)
	}
	if err := h.BySystemd(); err != nil {
		return fmt.Errorf("the host was not booted by systemd: %w", err)
	}
	old, err := safefile.Read(h.path(Unit))
	if err == nil && !bytes.HasPrefix(old, []byte(heading)) {
		return fmt.Errorf("%s was not written by the agent, so it is left as it is", Unit)
	}

	var quoted []string
	for _, flag := range append([]string{"--state-dir=" + stateDir}, flags...) {
		quoted = append(quoted, strings.ReplaceAll(quote(flag), "$", "$$"))
	}
	unit := fmt.Sprintf(unitFormat, filepath.Dir(Binary), quote(stateDir), Binary, strings.Join(quoted, " "))
	if string(old) != unit {
		if err := safefile.Replace(h.path(Unit), strings.NewReader(unit), 0o644); err != nil {
			return fmt.Errorf("install %s: %w", Unit, err)
		}
	}
	return h.enable()
}

// quote makes one word of any text, for systemd.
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

func (h Host) enable() error {
	dir := filepath.Dir(h.path(unitLink))
	err := os.MkdirAll(dir, 0o755)
	if err == nil {
		err = os.Symlink(Unit, h.path(unitLink))
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("enable %s: %w", Unit, err)
	}
	// It is for the boot after a power cut.
	return errors.Join(safefile.SyncDir(dir), safefile.SyncDir(filepath.Dir(dir)), safefile.SyncDir(h.path(filepath.Dir(filepath.Dir(Binary)))))
}

// Installed returns the paths of what Install has put there.
func (h Host) Installed() (paths []string) {
	names := []string{Binary, safefile.Draft(Binary), safefile.Draft(Unit)}
	if unit, err := safefile.Read(h.path(Unit)); err == nil && bytes.HasPrefix(unit, []byte(heading)) {
		names = append([]string{unitLink, Unit}, names...)
	}
	for _, name := range names {
		paths = append(paths, h.path(name))
	}
	return slices.DeleteFunc(paths, safefile.Missing)
}

// Remove takes that away.
func (h Host) Remove() error {
	err := safefile.Remove(h.Installed())
	_ = syscall.Rmdir(h.path(filepath.Dir(Binary))) // fails just when it should stay
	return err
}
