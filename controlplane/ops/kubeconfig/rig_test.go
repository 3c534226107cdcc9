package kubeconfig

import (
	"encoding/base64"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/host/bootunit"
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
