package checks

import (
	"path/filepath"
	"testing"

	"github.com/apivip/apivip/deploy/image"
	"github.com/apivip/apivip/test/lab/programs"
)

// The lab's clients, which the checks run in a pod.
const (
	apiclient = "apiclient"
	dialer    = "dialer"
)

func imageOf(program string) string { return "localhost/apivip-" + program + ":test" }

// Images builds what a Cluster's nodes must have imported, and returns the tars.
func Images(t *testing.T) []string {
	t.Helper()
	t.Log("building the images")
	product, err := programs.Image(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return append(clientImages(t), product)
}

func clientImages(t *testing.T) (tars []string) {
	t.Helper()
	dir := t.TempDir()
	for _, name := range []string{apiclient, dialer} {
		program, err := programs.Build("test/lab/cmd/" + name)
		if err != nil {
			t.Fatal(err)
		}
		tar := filepath.Join(dir, name+".tar")
		if err := (image.Image{Name: imageOf(name), Program: program, Entrypoint: []string{"/" + name}}).Write(tar); err != nil {
			t.Fatal(err)
		}
		tars = append(tars, tar)
	}
	return tars
}
