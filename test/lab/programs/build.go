package programs

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

const module = "github.com/apivip/apivip"

// Checkout returns the top of the source tree.
var Checkout = sync.OnceValues(func() (string, error) {
	output, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", module).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("the lab needs go on PATH and a working directory inside apivip's checkout: %w\n%s", err, output)
	}
	return strings.TrimSpace(string(output)), nil
})

// Apivip builds the product, with the race detector if $APIVIP_LAB_RACE is set.
func Apivip() (string, error) {
	if os.Getenv("APIVIP_LAB_RACE") != "" {
		return Build("cmd/apivip", "-race")
	}
	return Build("cmd/apivip")
}

// Build builds a main package, named by its directory in the checkout.
func Build(pkg string, flags ...string) (string, error) { return native.Build(pkg, flags...) }

// Arch is a processor's architecture, which Go and Debian name alike.
type Arch string

// The architectures.
const (
	AMD64  Arch = "amd64"
	ARM64  Arch = "arm64"
	native      = Arch(runtime.GOARCH)
)

func (a Arch) of(cmd *exec.Cmd) *exec.Cmd {
	cmd.Env = append(cmd.Env, "GOARCH="+string(a))
	return cmd
}

// Build is the function Build, for that architecture.
func (a Arch) Build(pkg string, flags ...string) (string, error) {
	if prebuilt := os.Getenv(PrebuiltEnv); prebuilt != "" {
		return filepath.Join(prebuilt, path.Base(pkg)), nil
	}
	checkout, err := Checkout()
	if err != nil {
		return "", err
	}
	name := path.Base(pkg)
	key := name + "-" + digest([]byte(checkout+string(a)+strings.Join(flags, " ")))
	return once(key, func(dir string) (string, error) {
		// go build does not link again over a binary that is up to date.
		latest := filepath.Join(dir, name)
		if err := run("building "+name, a.of(Go("build", checkout, slices.Concat([]string{"-o", latest}, flags, []string{"./" + pkg})...))); err != nil {
			return "", err
		}
		return keep(latest)
	})
}

// Go prepares a go command that builds in a directory. It builds as the Makefile
// does, and so finds the dependencies compiled.
func Go(verb, dir string, args ...string) *exec.Cmd {
	cmd := exec.Command("go", append([]string{verb, "-C", dir, "-trimpath"}, args...)...)
	if cmd.Env = append(os.Environ(), "CGO_ENABLED=0"); slices.Contains(args, "-race") {
		cmd.Env = append(cmd.Env, "CGO_ENABLED=1")
	}
	return cmd
}

// keep gives this process a link of its own to a binary, which another run may
// rebuild at any time. It removes the links of processes that have ended.
func keep(binary string) (string, error) {
	dir, name := filepath.Split(binary)
	entries, err := os.ReadDir(dir)
	if err != nil {
		return "", err
	}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err == nil && (pid == os.Getpid() || errors.Is(unix.Kill(pid, 0), unix.ESRCH)) {
			if err := os.RemoveAll(filepath.Join(dir, entry.Name())); err != nil {
				return "", err
			}
		}
	}
	own := filepath.Join(dir, strconv.Itoa(os.Getpid()), name)
	if err := os.Mkdir(filepath.Dir(own), 0o755); err != nil {
		return "", err
	}
	return own, os.Link(binary, own)
}

func digest(content []byte) string {
	sum := sha256.Sum256(content)
	return fmt.Sprintf("%x", sum[:4])
}
