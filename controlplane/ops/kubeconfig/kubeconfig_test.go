package kubeconfig

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/host/bootunit"
	"github.com/apivip/apivip/controlplane/host/kubelet"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/test/fakeapi"
	"github.com/apivip/apivip/test/lab/pki"
)

// rig is a worker whose VIP is a server on loopback.
type rig struct {
	Node
	t        *testing.T
	dir      string
	ca       *fakeapi.Authority
	vip      string
	front    *fakeapi.Server // at the VIP
	former   *fakeapi.Server
	failures atomic.Int32 // how many answers of the VIP are yet to fail
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, dir: t.TempDir(), ca: fakeapi.NewAuthority(t)}
	r.former = fakeapi.Serve(t, fakeapi.HTTP2, r.ca.Issue("former"), func(http.ResponseWriter, *http.Request) {})
	vip := fakeapi.Serve(t, fakeapi.HTTP2, r.ca.Issue("kubernetes"), func(w http.ResponseWriter, request *http.Request) {
		switch {
		case r.failures.Add(-1) >= 0:
			w.WriteHeader(http.StatusInternalServerError)
		case request.Header.Get("Authorization") != "Bearer "+fakeapi.Token && len(request.TLS.PeerCertificates) == 0:
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	r.front, r.vip, r.Root = vip, vip.URL, t.TempDir()
	r.Report = status.Report{Node: "worker", Mode: model.Evict, VIPs: []status.VIP{
		{Address: vip.Address, Kind: model.LoopbackVIP, Backends: []netip.AddrPort{vip.Address, vip.Address}},
	}}
	return r
}

func put(t *testing.T, path, content string) string {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(content), 0o640))
	return path
}

func encoded(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func (r *rig) text(ca *fakeapi.Authority, user string) string {
	content := fakeapi.Kubeconfig("tls-server-name: former, certificate-authority-data: "+encoded(ca.PEM()), user)
	return strings.Replace(content, "https://cp.invalid:6443", r.former.URL, 1)
}

func (r *rig) file(name string) string {
	return put(r.t, filepath.Join(r.dir, name), r.text(r.ca, "token: "+fakeapi.Token))
}

// fileOf makes a file with a certificate beside it, as kubelet has.
func (r *rig) fileOf(user string, groups ...string) string {
	put(r.t, filepath.Join(r.dir, "client.pem"), string(pki.NewCA("any").Issue(pki.Subject{Name: user, Groups: groups}).PEM()))
	return put(r.t, filepath.Join(r.dir, "config"), r.text(r.ca, "client-certificate: client.pem, client-key: client.pem"))
}

// snapshot returns the mode and content of each file in the directory.
func (r *rig) snapshot() map[string]string {
	files := map[string]string{}
	for _, entry := range must(os.ReadDir(r.dir)) {
		if files[entry.Name()] = must(entry.Info()).Mode().String(); entry.Type().IsRegular() {
			files[entry.Name()] += " " + string(must(os.ReadFile(filepath.Join(r.dir, entry.Name()))))
		}
	}
	return files
}

func (r *rig) point(force bool, paths ...string) error {
	_, err := Point(r.t.Context(), r.Node, paths, force)
	return err
}

func (r *rig) wantRefused(force bool, text string, paths ...string) {
	r.t.Helper()
	before := r.snapshot()
	wantError(r.t, r.point(force, paths...), text)
	same(r.t, "the files after a refusal", r.snapshot(), before)
}

func (r *rig) installRestore() {
	r.prepareRestore()
	check(r.t, bootunit.Host{Root: r.Root}.Enable())
}

// prepareRestore leaves the host as an agent does whose kubelet needs no VIP.
func (r *rig) prepareRestore() {
	check(r.t, os.MkdirAll(filepath.Join(r.Root, "run/systemd/system"), 0o755))
	check(r.t, os.MkdirAll(filepath.Join(r.Root, filepath.Dir(bootunit.Unit)), 0o755))
	check(r.t, bootunit.Host{Root: r.Root}.Prepare("testdata/original.yaml", "/var/lib/apivip", nil))
}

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

func TestAccessListIsKeptAndNotInherited(t *testing.T) {
	const accessList = "system.posix_acl_access"
	r := newRig(t)
	// As the kernel takes it: a version, and then the owner, the user 7, the group, the mask and others.
	list := binary.LittleEndian.AppendUint32(nil, 2)
	for _, entry := range []uint64{0x01 | 6<<16, 0x02 | 4<<16 | 7<<32, 0x04, 0x10 | 4<<16, 0x20} {
		list = binary.LittleEndian.AppendUint64(list, entry)
	}
	with, without := r.file("with"), r.file("without")
	check(t, errors.Join(syscall.Setxattr(with, accessList, list, 0), syscall.Setxattr(r.dir, "system.posix_acl_default", list, 0)))
	check(t, r.point(false, with, without))
	for path, want := range map[string]bool{with: true, without: false} {
		_, err := syscall.Getxattr(path, accessList, nil)
		same(t, "whether "+path+" has a list", err == nil, want)
	}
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

func TestChoice(t *testing.T) {
	vip := func(kind model.VIPKind, address string, backends ...string) status.VIP {
		v := status.VIP{Kind: kind, Address: netip.MustParseAddrPort(address)}
		for _, backend := range backends {
			v.Backends = append(v.Backends, netip.MustParseAddrPort(backend))
		}
		return v
	}
	const four, six = "192.0.2.11:6443", "[2001:db8::b]:6443"
	service, extra := vip(model.ServiceVIP, "10.96.0.1:443", four), vip(model.ExtraVIP, "192.0.2.100:6443", four)
	loopback := func(behind4, behind6 []string) []status.VIP {
		return []status.VIP{service, vip(model.LoopbackVIP, "127.0.0.1:7000", behind4...), vip(model.LoopbackVIP, "[::1]:7000", behind6...)}
	}
	for _, c := range []struct {
		vips         []status.VIP
		server, want string
	}{
		{loopback([]string{four}, []string{four}), six, "127.0.0.1:7000"},
		{loopback(nil, []string{six}), "cp.example.com", "[::1]:7000"},
		{loopback([]string{four}, []string{six}), six, "[::1]:7000"},
		{loopback([]string{four}, []string{six}), "[::1]:7000", "[::1]:7000"},
		{loopback([]string{four}, []string{six}), "cp.example.com", "127.0.0.1:7000"},
		{loopback(nil, nil), four, "has no backend yet"},
		{[]status.VIP{extra, service}, four, "10.96.0.1:443"},
		{[]status.VIP{extra}, four, "no loopback VIP and no Service VIP"},
	} {
		got, err := Node{Report: status.Report{VIPs: c.vips}}.choose("https://"+c.server, theKubelet, false)
		if !strings.Contains(fmt.Sprint(got.Address, err), c.want) {
			t.Errorf("%s among %v: got %v, %v, want %s", c.server, c.vips, got.Address, err, c.want)
		}
	}
	if got, _ := (Node{Report: status.Report{VIPs: loopback([]string{four}, nil)}}).choose(four, anyone, false); got.Address != service.Address {
		t.Errorf("for any other client: got %v, want the Service address", got.Address)
	}
	_, err := Node{Report: status.Report{Mode: model.Observe, VIPs: []status.VIP{service}}}.choose(four, anyone, false)
	wantError(t, err, "mode observe")

	node := Node{Report: status.Report{VIPs: loopback([]string{four}, nil)}}
	same(t, "the VIP of a bootstrap file", must(node.choose(four, theKubelet, true)).Kind, model.ServiceVIP)
}

func TestControlPlaneMachineKeepsItsOwnFiles(t *testing.T) {
	r := newRig(t)
	r.installRestore()
	// Each is let through on a worker unless it is of a program that runs on none.
	try := func(path string, who owner) {
		t.Helper()
		r.Report.Backends = []status.Backend{{Node: "worker"}}
		r.wantRefused(false, string(who)+"'s", path)
		r.Report.Backends = []status.Backend{{Node: "cp-a", Address: netip.MustParseAddrPort("127.0.0.1:6443")}}
		if who == scheduler || who == controllerManager {
			r.wantRefused(false, "--force", path)
		} else {
			check(t, r.point(false, path))
		}
		r.Report.Backends[0].Node = "worker"
		check(t, r.point(true, path))
	}
	for name, who := range map[string]owner{
		"kubelet.conf": theKubelet, "kubelet/kubeconfig": theKubelet, "kubelet.kubeconfig": theKubelet,
		"scheduler.conf": scheduler, "scheduler.kubeconfig": scheduler,
		"controller-manager.conf": controllerManager, "controller.kubeconfig": controllerManager,
		"admin.conf": administrator, "super-admin.conf": administrator, "k3s.yaml": administrator, "rke2.yaml": administrator,
	} {
		try(r.file(name), who)
	}
	try(r.fileOf("system:node:a", "system:nodes"), theKubelet)
	try(r.fileOf("system:kube-scheduler"), scheduler)
	try(r.fileOf("system:kube-controller-manager"), controllerManager)
	try(r.fileOf("kubernetes-admin", "kubeadm:cluster-admins"), administrator)
	try(r.fileOf("system:admin", "system:masters"), administrator)
	check(t, r.point(false, r.fileOf("system:kube-proxy")))

	link := filepath.Join(r.dir, "link")
	check(t, os.Symlink("admin.conf", link))
	r.Report.Backends = nil
	for _, sign := range apiserverFiles {
		path := put(t, filepath.Join(r.Root, sign), "")
		r.wantRefused(false, sign, link)
		check(t, os.Remove(path))
	}
}

func TestAFileIsKubeletsIfKubeletIsConfiguredWithIt(t *testing.T) {
	for name, user := range map[string]string{
		"token":      "token: " + fakeapi.Token,
		"token file": "tokenFile: token",
		"plugin":     "exec: {apiVersion: client.authentication.k8s.io/v1, command: /bin/false, interactiveMode: Never}",
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.dir = filepath.Join(r.Root, "srv")
			put(t, filepath.Join(r.dir, "token"), fakeapi.Token)
			path, first := put(t, filepath.Join(r.dir, "node"), r.text(r.ca, user)), r.file("first")
			put(t, filepath.Join(r.Root, "etc/systemd/system/kubelet.service"), "ExecStart=kubelet --kubeconfig=/srv/node --bootstrap-kubeconfig=/srv/first")
			r.Kubelet = kubelet.Find(r.Root, "")

			r.wantRefused(false, "it is kubelet's", path)
			r.wantRefused(true, "needs the Service VIP", first)
			check(t, r.point(false, r.file("other")))
			r.installRestore()
			check(t, r.point(false, path))
		})
	}
}

func TestOnlyKubeletsFileInstallsTheBootUnit(t *testing.T) {
	r := newRig(t)
	host := bootunit.Host{Root: r.Root}
	r.prepareRestore()
	check(t, r.point(false, r.file("other")))
	r.wantRefused(false, "needs the Service VIP", r.file("kubelet.conf"), r.file("bootstrap-kubelet.conf"))
	wantError(t, host.RestoresAtBoot(), "there is no apivip-restore.service")

	check(t, r.point(false, r.file("kubelet.conf")))
	check(t, host.RestoresAtBoot())
}

func TestKubeletNeedsRestoreAtBoot(t *testing.T) {
	r := newRig(t)
	r.wantRefused(true, "needs the Service VIP", r.file("bootstrap-kubelet.conf"))
	path := r.file("kubelet.conf")
	unit, link := filepath.Join(r.Root, bootunit.Unit), filepath.Join(r.Root, "etc/systemd/system/multi-user.target.wants/apivip-restore.service")
	r.wantRefused(false, "there is no apivip-restore.service", path)

	r.installRestore()
	check(t, os.Remove(link))
	r.wantRefused(false, "is not enabled", path)

	r.installRestore()
	check(t, os.Remove(filepath.Join(r.Root, bootunit.Binary)))
	r.wantRefused(false, bootunit.Binary+", which is missing", path)

	check(t, errors.Join(os.Remove(unit), os.Symlink("/dev/null", unit)))
	put(t, filepath.Join(r.Root, "usr/lib/systemd/system/apivip-restore.service"), sample("../../../../deploy/systemd/apivip-restore.service"))
	check(t, os.Chmod(put(t, filepath.Join(r.Root, "usr/local/bin/apivip"), ""), 0o755))
	r.wantRefused(false, "is masked", path)

	check(t, os.Remove(unit))
	check(t, r.point(false, path))
}

// Each step fails in turn: once with an error, and once as a crash that cleans nothing up.
func TestAgainAfterAFailureAtEachStep(t *testing.T) {
	r := newRig(t)
	paths := []string{r.file("a"), r.file("b")}
	restore := func(files map[string]string) {
		for name, content := range files {
			_, content, _ = strings.Cut(content, " ")
			put(t, filepath.Join(r.dir, name), content)
		}
	}
	for _, edit := range []func(*file) error{func(f *file) error { return f.point("ours", vip4) }, (*file).revert} {
		var steps []string
		start := r.snapshot()
		must(rewrite(t.Context(), paths, func(step string) error { steps = append(steps, step); return nil }, edit))
		want := r.snapshot()
		if len(steps) != 3*len(paths) || want["a"] == start["a"] {
			t.Fatalf("nothing was done in the steps %q", steps)
		}

		for i, step := range steps {
			restore(start)
			var crashed map[string]string
			left := i
			_, err := rewrite(t.Context(), paths, func(string) error {
				if left--; left >= 0 {
					return nil
				}
				crashed = r.snapshot()
				return syscall.ENOSPC
			}, edit)
			wantError(t, err, step+": no space left")
			same(t, "the number of files after a failure to "+step, len(r.snapshot()), len(paths))
			for name := range start {
				replacing := i > slices.Index(steps, "replace it")
				if crashed[name] != start[name] && (!replacing || crashed[name] != want[name]) {
					t.Errorf("before step %d, %s, %s is:\n%s", i, step, name, crashed[name])
				}
			}
			must(rewrite(t.Context(), paths, nil, edit))
			same(t, "after a failure to "+step, r.snapshot(), want)

			restore(crashed)
			must(rewrite(t.Context(), paths, nil, edit))
			same(t, "after a crash before "+step, r.snapshot(), want)
		}
	}
}

func TestAnotherProgramsWriteIsKept(t *testing.T) {
	r := newRig(t)
	path := r.file("config")
	_, err := rewrite(t.Context(), []string{path}, func(string) error {
		put(t, path, "theirs")
		return nil
	}, func(f *file) error { return r.Node.point(t.Context(), f, false) })
	wantError(t, err, "changed it meanwhile")
	same(t, "the file", string(must(os.ReadFile(path))), "theirs")
}

func TestRunsAtOnce(t *testing.T) {
	r := newRig(t)
	check(t, r.point(false, r.file("a"), r.file("b")))
	want, paths := r.snapshot(), []string{r.file("a"), r.file("b")}
	var runs sync.WaitGroup
	for range 8 {
		runs.Go(func() {
			if err := r.point(false, paths...); err != nil {
				t.Error(err)
			}
		})
	}
	runs.Wait()
	same(t, "the files", r.snapshot(), want)
}
