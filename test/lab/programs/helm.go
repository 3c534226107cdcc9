package programs

import (
	"fmt"
	"os/exec"
	"strings"
	"sync"
)

// Helm finds helm. It leaves the version and the way to get it to the Makefile.
func Helm() (string, error) { return findHelm() }

var findHelm = sync.OnceValues(func() (string, error) {
	checkout, err := Checkout()
	if err != nil {
		return "", err
	}
	printed, err := exec.Command("make", "--silent", "--no-print-directory", "-C", checkout, "helm").CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("make helm: %w\n%s", err, printed)
	}
	lines := strings.Split(strings.TrimSpace(string(printed)), "\n")
	return lines[len(lines)-1], nil
})
