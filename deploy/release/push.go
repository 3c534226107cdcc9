package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"path"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// push sends the image first, so that no chart asks for one that is not there.
func (r *release) push(helm string) error {
	tag, err := name.NewTag(r.image.String())
	if err != nil {
		return err
	}
	registry, err := transport.Ping(context.Background(), tag.Registry, remote.DefaultTransport)
	if err == nil {
		err = r.pushImage(tag)
	}
	if err != nil {
		return fmt.Errorf("push %s: %w", r.image, err)
	}
	var flags []string
	if registry.Insecure { // which the library allows only for local and private addresses
		flags = []string{"--plain-http"}
	}
	charts := "oci://" + path.Dir(r.image.Repository) + "/charts"
	if output, err := exec.Command(helm, append([]string{"push", r.path(r.chartFile()), charts}, flags...)...).CombinedOutput(); err != nil {
		return fmt.Errorf("push the chart to %s: %w\n%s", charts, err, output)
	}
	install := append([]string{"helm install apivip", charts + "/apivip", "--version", r.image.Tag, "-n kube-system"}, flags...)
	fmt.Printf("Pushed %s and its chart. Install it with:\n  %s\n", r.image, strings.Join(install, " "))
	return nil
}

func (r *release) pushImage(tag name.Tag) error {
	digest, err := r.index.Digest()
	if err != nil {
		return err
	}
	login := remote.WithAuthFromKeychain(authn.DefaultKeychain)
	switch present, err := remote.Head(tag, login); {
	case err == nil && present.Digest != digest:
		return errors.New("the registry has another image of that version, which nodes would not pull again; give a new VERSION")
	case err != nil && statusOf(err)/100 != 4: // registries differ in which of those means that there is none
		return err
	}
	err = remote.WriteIndex(tag, r.index, login)
	if statusOf(err) == http.StatusUnauthorized {
		return fmt.Errorf("log in first, with `helm registry login %s --registry-config ~/.docker/config.json`: %w", tag.RegistryStr(), err)
	}
	return err
}

func statusOf(err error) int {
	if refusal, ok := errors.AsType[*transport.Error](err); ok {
		return refusal.StatusCode
	}
	return 0
}
