package image

import (
	"fmt"
	"os"
	"path/filepath"

	"sigs.k8s.io/yaml"

	"github.com/apivip/apivip/test/lab/programs"
)

// Apivip describes the product's image around a binary, under the name that the
// chart and the manifests ask for.
func Apivip(binary string) (Image, error) {
	var chart struct {
		AppVersion string `json:"appVersion"`
	}
	var values struct {
		Image struct {
			Repository string `json:"repository"`
		} `json:"image"`
	}
	if err := readChart("Chart.yaml", &chart); err != nil {
		return Image{}, err
	}
	if err := readChart("values.yaml", &values); err != nil {
		return Image{}, err
	}
	return Image{Name: values.Image.Repository + ":" + chart.AppVersion, Program: binary, Entrypoint: []string{"/apivip"}}, nil
}

// Build compiles the checkout for this machine, as `make image` does, and writes
// the binary and its image into a directory.
func Build(dir string) (image Image, tar string, err error) {
	checkout, err := programs.Checkout()
	if err != nil {
		return Image{}, "", err
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return Image{}, "", err
	}
	binary, tar := filepath.Join(dir, "apivip"), filepath.Join(dir, "apivip-image.tar")
	build := programs.Go("build", checkout, "-ldflags=-s -w", "-o", binary, "./cmd/apivip")
	if output, err := build.CombinedOutput(); err != nil {
		return Image{}, "", fmt.Errorf("build apivip: %w\n%s", err, output)
	}
	if image, err = Apivip(binary); err != nil {
		return Image{}, "", err
	}
	return image, tar, image.Write(tar)
}

func readChart(file string, into any) error {
	checkout, err := programs.Checkout()
	if err != nil {
		return err
	}
	path := filepath.Join(checkout, "deploy", "chart", file)
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := yaml.Unmarshal(content, into); err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	return nil
}
