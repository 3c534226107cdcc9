package deploy_test

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/apivip/apivip/deploy/image"
	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/programs"
)

// No image can be pulled, so a shell stands in for Go's, with this machine's toolchain and caches mounted.
func TestDockerfile(t *testing.T) {
	dir := t.TempDir()
	base := regexp.MustCompile(`golang:\S+`).FindString(readFile(t, filepath.Join(root, "Dockerfile")))
	must(t, image.Image{Name: base, Program: fromDebian(t, "busybox-static", "bin/busybox"), Entrypoint: []string{"/bin/sh"}}.Write(dir+"/base.tar"))
	value(output("go", "mod", "download"))(t)

	said, err := lab.New(t).NewMachine("laptop").NewShell().Run(`
		dir=$1; buildah="$2 --root=$dir/storage --runroot=$dir/run --storage-driver=vfs"
		$buildah pull "docker-archive:$dir/base.tar"
		mkdir "$dir/tmp"
		$buildah build --pull-never --isolation=chroot --build-arg=VERSION=1.2.3 --tag="oci-archive:$dir/built.tar" --output="$dir/files" \
			-v "$(go env GOROOT):/usr/local:ro" -v "$(go env GOMODCACHE):/go/pkg/mod" -v "$(go env GOCACHE):/.cache/go-build" -v "$dir/tmp:/tmp" .`,
		dir, value(programs.System("buildah"))(t))
	if err != nil {
		t.Fatalf("%v:\n%s", err, said)
	}
	equal(t, "the image's files", value(filepath.Glob(dir+"/files/*"))(t), []string{dir + "/files/apivip"})
	if version := value(output(dir+"/files/apivip", "version"))(t); !strings.Contains(version, "1.2.3") {
		t.Errorf("the binary calls itself %s", version)
	}
}
