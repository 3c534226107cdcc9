package image

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"sigs.k8s.io/yaml"
)

// Apivip describes the product's image around a binary.
func Apivip(name, binary string) Image {
	return Image{Name: name, Program: binary, Entrypoint: []string{"/apivip"}}
}

// Reference names an image.
type Reference struct{ Repository, Tag string }

func (r Reference) String() string { return r.Repository + ":" + r.Tag }

// InChart returns the image that the chart in a directory asks for by default.
func InChart(dir string) (Reference, error) {
	var chart struct {
		AppVersion string `json:"appVersion"`
	}
	var values struct {
		Image struct {
			Repository string `json:"repository"`
		} `json:"image"`
	}
	err := errors.Join(readYAML(filepath.Join(dir, "Chart.yaml"), &chart), readYAML(filepath.Join(dir, "values.yaml"), &values))
	return Reference{values.Image.Repository, chart.AppVersion}, err
}

func readYAML(path string, into any) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := yaml.Unmarshal(content, into); err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	return nil
}
