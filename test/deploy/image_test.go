package deploy_test

import (
	"archive/tar"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	appsv1 "k8s.io/api/apps/v1"

	"github.com/apivip/apivip/test/lab/programs"
)

func TestImage(t *testing.T) {
	path, err := programs.Image(t.TempDir())
	must(t, err)
	binary := unpack(t, path, daemonSet(t, render(t), worker).Spec.Template.Spec.Containers[0].Image)
	_, err = output(binary, "version")
	must(t, err)

	t.Run("has every command and flag that is shipped", func(t *testing.T) {
		for _, line := range shippedCommands(t) {
			help, err := output(binary, "help", line[0])
			if err != nil || !strings.Contains(help, "Usage:\n  apivip "+line[0]) {
				t.Errorf("there is no command %s", line[0])
				continue
			}
			_, flags, _ := strings.Cut(help, "\nFlags:\n")
			for _, arg := range line[1:] {
				if flag, _, _ := strings.Cut(arg, "="); !strings.Contains(flags, flag+" ") {
					t.Errorf("%s does not take %s", line[0], flag)
				}
			}
		}
	})
}

// unpack checks that the tar holds that image with nothing but /apivip, and returns a copy of it.
func unpack(t *testing.T, path, reference string) string {
	t.Helper()
	tag, err := name.NewTag(reference)
	must(t, err)
	loaded, err := tarball.ImageFromPath(path, &tag)
	must(t, err)
	config, err := loaded.ConfigFile()
	must(t, err)
	equal(t, "the entrypoint", config.Config.Entrypoint, []string{"/apivip"})
	equal(t, "the platform", config.OS+"/"+config.Architecture, "linux/"+runtime.GOARCH)

	content := mutate.Extract(loaded)
	defer content.Close()
	files := tar.NewReader(content)
	header, err := files.Next()
	must(t, err)
	equal(t, "the file", header.Name+" "+header.FileInfo().Mode().String(), "apivip -rwxr-xr-x")
	program, err := io.ReadAll(files)
	must(t, err)
	if extra, err := files.Next(); !errors.Is(err, io.EOF) {
		t.Errorf("the image goes on with %v, %v", extra, err)
	}
	binary := filepath.Join(t.TempDir(), "apivip")
	must(t, os.WriteFile(binary, program, 0o755))
	return binary
}

// shippedCommands returns the arguments of every container and unit.
func shippedCommands(t *testing.T) (lines [][]string) {
	t.Helper()
	objects := slices.Concat(render(t, "--set=metricsListen=:7447"), render(t, "--set=variant=uninstall,uninstall.force=true"))
	for _, set := range all[*appsv1.DaemonSet](objects) {
		for _, container := range slices.Concat(set.Spec.Template.Spec.InitContainers, set.Spec.Template.Spec.Containers) {
			lines = append(lines, container.Args)
		}
	}
	for _, unit := range []string{"apivip.service", "apivip-restore.service"} {
		text, err := os.ReadFile(filepath.Join(root, "deploy", "systemd", unit))
		must(t, err)
		command := regexp.MustCompile(`(?m)^ExecStart=/usr/local/bin/apivip (\w+)`).FindStringSubmatch(string(text))
		if command == nil {
			t.Fatalf("%s does not start /usr/local/bin/apivip", unit)
		}
		lines = append(lines, append(command[1:], regexp.MustCompile(`--[a-z-]+`).FindAllString(string(text), -1)...))
	}
	return lines
}
