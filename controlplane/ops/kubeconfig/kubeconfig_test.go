package kubeconfig

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/apivip/apivip/test/fakeapi"
)

func TestPointAndRevertThroughALink(t *testing.T) {
	r := newRig(t)
	path, link := r.file("config"), filepath.Join(r.dir, "link")
	check(t, os.Symlink("config", link))
	before := r.snapshot()

	same(t, "pointed", must(Point(t.Context(), r.Node, []string{link, path}, false)), []Result{{Path: link, Server: r.vip, Changed: true}})
	written := must(os.Stat(path))
	same(t, "twice", must(Point(t.Context(), r.Node, []string{path}, false)), []Result{{Path: path, Server: r.vip}})
	same(t, "whether it is the same inode", os.SameFile(written, must(os.Stat(path))), true)

	same(t, "reverted", must(Revert(t.Context(), []string{link}, false)), []Result{{Path: link, Server: r.former.URL, Changed: true}})
	same(t, "twice", must(Revert(t.Context(), []string{link}, false)), []Result{{Path: link, Server: r.former.URL}})
	same(t, "the files", r.snapshot(), before)
}

func TestARelativePathFromALinkedDirectory(t *testing.T) {
	r := newRig(t)
	meant, other := r.file("real/config"), r.file("config")
	check(t, errors.Join(os.Mkdir(filepath.Join(r.dir, "real/sub"), 0o755), os.Symlink("real/sub", filepath.Join(r.dir, "link"))))
	t.Chdir(filepath.Join(r.dir, "link"))
	check(t, r.point(false, "../config"))
	for path, want := range map[string]bool{meant: true, other: false} {
		same(t, "whether "+path+" has changed", strings.Contains(string(must(os.ReadFile(path))), r.vip), want)
	}
}

func TestARetriedSetUpStepKeepsTheWayBack(t *testing.T) {
	r := newRig(t)
	path := r.file("config")
	before := r.snapshot()
	check(t, r.point(false, path))
	put(t, path, strings.Replace(string(must(os.ReadFile(path))), r.vip, r.former.URL, 1))
	check(t, r.point(false, path))
	must(Revert(t.Context(), []string{path}, false))
	same(t, "the files", r.snapshot(), before)
}

func TestWarnings(t *testing.T) {
	r := newRig(t)
	path := r.file("config")
	before := r.snapshot()
	check(t, r.point(false, path))
	check(t, os.Link(path, filepath.Join(t.TempDir(), "other")))
	r.former.Exit()

	_, err := Revert(t.Context(), []string{path}, false)
	wantError(t, err, "--force goes back")
	warnings := strings.Join(must(Revert(t.Context(), []string{path}, true))[0].Warnings, "\n")
	if !strings.Contains(warnings, r.former.URL+" does not work") || !strings.Contains(warnings, "hard links") {
		t.Errorf("got the warnings %q", warnings)
	}
	same(t, "the files", r.snapshot(), before)
}

func TestOneBadFileStopsAllEvenWithForce(t *testing.T) {
	r := newRig(t)
	good, text := r.file("good"), r.text(r.ca, "token: "+fakeapi.Token)
	for content, want := range map[string]string{
		r.text(fakeapi.NewAuthority(t), "token: "+fakeapi.Token): "is for another cluster",
		r.text(r.ca, "token: revoked"):                           "credentials are not accepted",
		r.text(r.ca, "client-certificate: gone, client-key: x"):  "unable to read client-cert",
		r.text(r.ca, "client-key-data: DATA+OMITTED"):            "kubectl config view --raw",
		fakeapi.Kubeconfig("insecure-skip-tls-verify: true", ""): "verifies no CA",

		strings.Replace(text, r.former.URL, r.former.URL+"/k8s/clusters/c", 1):  "it is a gateway",
		strings.Replace(text, "current-context: here", "", 1):                   "has no current-context",
		strings.Replace(text, "current-context: here", "current-context: x", 1): `has no context "x"`,
		strings.Replace(text, "cluster: ours", "cluster: x", 1):                 `has no cluster "x"`,

		"":                         "has no clusters",
		"clusters: [":              "could not read it either",
		strings.Repeat("#", 2<<20): "larger than the limit",
	} {
		r.wantRefused(true, want, good, put(t, filepath.Join(r.dir, "bad"), content))
	}
	pipe := filepath.Join(r.dir, "pipe")
	check(t, syscall.Mkfifo(pipe, 0o600))
	r.wantRefused(true, "pipe: it is not a regular file", good, pipe)
	r.wantRefused(true, "gone: no such file", good, filepath.Join(r.dir, "gone"))
}

func TestEachBackendGetsATry(t *testing.T) {
	r := newRig(t)
	path := r.file("config")
	r.failures.Store(2)
	r.wantRefused(true, "status 500", path)
	r.failures.Store(1)
	check(t, r.point(false, path))
	same(t, "the number of dials", r.front.Accepted.Load(), 5) // the last asks whose token it is
}

func TestPluginIsNotRun(t *testing.T) {
	r := newRig(t)
	trace := filepath.Join(r.dir, "trace")
	plugin := fmt.Sprintf("exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: touch, args: [%q]}", trace)
	check(t, r.point(false, put(t, filepath.Join(r.dir, "config"), r.text(r.ca, plugin))))
	if _, err := os.Stat(trace); !errors.Is(err, fs.ErrNotExist) {
		t.Error("the plugin ran")
	}
}
