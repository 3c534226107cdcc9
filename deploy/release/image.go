package main

import (
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/apivip/apivip/deploy/image"
)

// writeImage writes an OCI archive with every architecture.
func (r *release) writeImage() error {
	r.index = mutate.IndexMediaType(empty.Index, types.DockerManifestList) // as the images in it are in Docker's format
	for _, architecture := range architectures {
		built, err := image.Apivip(r.image.String(), r.path(binaryFor(architecture))).Build()
		if err != nil {
			return err
		}
		platform := &v1.Platform{OS: "linux", Architecture: architecture}
		r.index = mutate.AppendManifests(r.index, mutate.IndexAddendum{Add: built, Descriptor: v1.Descriptor{Platform: platform}})
	}

	dir, err := os.MkdirTemp("", "apivip-image")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }() // the release is none the worse
	names := map[string]string{"io.containerd.image.name": r.image.String(), "org.opencontainers.image.ref.name": r.image.Tag}
	if _, err := layout.Write(dir, mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: r.index, Descriptor: v1.Descriptor{Annotations: names}})); err != nil {
		return err
	}
	packed, err := archive(dir, "", nil)
	if err != nil {
		return err
	}
	return r.save("apivip-image.tar", packed)
}
