package programs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// The commit of release 0.2.0.
const released = "ce8f942ca04989f2e44ff36b99652f18d2a0cc5d"

// Released builds the last release, from the checkout's history.
func Released() (string, error) {
	checkout, err := Checkout()
	if err != nil {
		return "", err
	}
	return once("released-"+released[:7], func(dir string) (string, error) {
		binary, archive, source := filepath.Join(dir, "apivip"), filepath.Join(dir, "source.tar"), filepath.Join(dir, "source")
		if exists(binary) {
			return binary, nil
		}
		if err := os.MkdirAll(source, 0o755); err != nil {
			return "", err
		}
		for _, step := range []*exec.Cmd{
			exec.Command("git", "-C", checkout, "archive", "--output", archive, released),
			exec.Command("tar", "-C", source, "-xf", archive),
			Go("build", source, "-buildvcs=false", "-o", binary, "./cmd/apivip"),
		} {
			if err := run("building the last release", step); err != nil {
				return "", fmt.Errorf("%w\nthis needs the git history, which a shallow clone lacks", err)
			}
		}
		return binary, nil
	})
}

// ReleasedSource returns the last release's source tree.
func ReleasedSource() (string, error) {
	binary, err := Released()
	return filepath.Join(filepath.Dir(binary), "source"), err
}

// ReleasedChart returns the last release's chart, and writes its image into a directory.
func ReleasedChart(dir string) (chart, tar string, err error) {
	binary, err := Released()
	if err != nil {
		return "", "", err
	}
	chart = filepath.Join(filepath.Dir(binary), "source/deploy/chart")
	tar, err = imageFor(chart, binary, filepath.Join(dir, "released.tar"))
	return chart, tar, err
}
