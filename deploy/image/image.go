// Package image makes container images with no container engine, as tars that
// `ctr images import` and `docker load` take.
package image

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// Image is one static program on an empty file system.
type Image struct {
	Name    string // with its tag
	Program string // the file to put in
	// Entrypoint starts with the program's place in the image, such as /apivip.
	Entrypoint []string
}

// Write saves the image.
func (i Image) Write(path string) error {
	tag, err := name.NewTag(i.Name)
	if err != nil {
		return fmt.Errorf("name the image: %w", err)
	}
	built, err := i.Build()
	if err != nil {
		return err
	}
	return tarball.WriteToFile(path, tag, built)
}

// Build gives the same bytes for the same program.
func (i Image) Build() (v1.Image, error) {
	program, err := os.ReadFile(i.Program)
	if err != nil {
		return nil, err
	}
	architecture, err := architectureOf(program)
	if err != nil {
		return nil, fmt.Errorf("%s cannot go into an image: %w", i.Program, err)
	}
	layer, err := layerOf(i.Entrypoint[0], program)
	if err != nil {
		return nil, fmt.Errorf("pack %s: %w", i.Program, err)
	}
	return Of(layer, architecture, i.Entrypoint)
}

// Of makes an image of one layer.
func Of(layer v1.Layer, architecture string, entrypoint []string) (v1.Image, error) {
	base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS:           "linux",
		Architecture: architecture,
		Config:       v1.Config{Entrypoint: entrypoint},
		RootFS:       v1.RootFS{Type: "layers"},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

// architectureOf also refuses a program that needs a C library, which a runtime
// would report as a missing file.
func architectureOf(program []byte) (string, error) {
	file, err := elf.NewFile(bytes.NewReader(program))
	if err != nil {
		return "", err
	}
	if slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return "", errors.New("it is linked dynamically: build it with CGO_ENABLED=0")
	}
	switch file.Machine {
	case elf.EM_X86_64:
		return "amd64", nil
	case elf.EM_AARCH64:
		return "arm64", nil
	}
	return "", fmt.Errorf("it is for %s, and not for amd64 or arm64", file.Machine)
}

func layerOf(path string, program []byte) (v1.Layer, error) {
	var content bytes.Buffer
	archive := tar.NewWriter(&content)
	header := &tar.Header{Name: strings.TrimPrefix(path, "/"), Mode: 0o755, Size: int64(len(program))}
	if err := archive.WriteHeader(header); err != nil {
		return nil, err
	}
	if _, err := archive.Write(program); err != nil {
		return nil, err
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}
	return tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(content.Bytes())), nil
	}, tarball.WithCompressedCaching)
}
