package programs

import (
	"path/filepath"

	"github.com/apivip/apivip/deploy/image"
)

// Image writes the product's image into a directory, as `make image` would.
func Image(dir string) (tar string, err error) {
	checkout, err := Checkout()
	if err != nil {
		return "", err
	}
	binary, err := Build("cmd/apivip", "-ldflags=-s -w")
	if err != nil {
		return "", err
	}
	return imageFor(filepath.Join(checkout, "deploy/chart"), binary, filepath.Join(dir, "apivip.tar"))
}

func imageFor(chart, binary, tar string) (string, error) {
	name, err := image.InChart(chart)
	if err != nil {
		return "", err
	}
	return tar, image.Apivip(name.String(), binary).Write(tar)
}
