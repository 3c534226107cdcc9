package main

import (
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"path"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// push sends the image first, so that no chart asks for one that is not there.
func (r *release) push(helm string) error {
	if err := r.pushImage(); err != nil {
		return fmt.Errorf("push %s: %w", r.image, err)
	}
	charts := "oci://" + path.Dir(r.image.Repository) + "/charts"
	if output, err := exec.Command(helm, "push", r.path(r.chartFile()), charts).CombinedOutput(); err != nil {
		return fmt.Errorf("push the chart to %s: %w\n%s", charts, err, output)
	}
	fmt.Printf("Pushed %s and its chart. Install it with:\n  helm install apivip %s/apivip --version %s -n kube-system\n", r.image, charts, r.image.Tag)
	return nil
}

func (r *release) pushImage() error {
	tag, err := name.NewTag(r.image.String())
	if err != nil {
		return err
	}
	digest, err := r.index.Digest()
	if err != nil {
		return err
	}
	login := remote.WithAuthFromKeychain(authn.DefaultKeychain)
	present, err := remote.Head(tag, login)
	refusal, refused := errors.AsType[*transport.Error](err)
	switch {
	case err == nil && present.Digest != digest:
		return errors.New("the registry has another image of that version, which nodes would not pull again; give a new VERSION")
	case refused && refusal.StatusCode == http.StatusUnauthorized:
		return fmt.Errorf("log in first, with `helm registry login %s --registry-config ~/.docker/config.json`: %w", tag.RegistryStr(), err)
	case err != nil && (!refused || refusal.StatusCode != http.StatusNotFound):
		return err
	}
	return remote.WriteIndex(tag, r.index, login)
}
