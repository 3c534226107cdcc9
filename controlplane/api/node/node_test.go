package node

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/apivip/apivip/controlplane/host/config"
	"github.com/apivip/apivip/controlplane/host/locate"
	"github.com/apivip/apivip/controlplane/model"
)

// emptyNode returns the directories of a node that has no files, no pins and no processes.
func emptyNode(t *testing.T) locate.Dirs {
	return locate.Dirs{BPFFS: t.TempDir(), StateDir: t.TempDir(), Cgroup: t.TempDir(), HostRoot: t.TempDir()}
}

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestNodeWithoutApivipHasNoVIPsAndNoErrors(t *testing.T) {
	s := Read(emptyNode(t))
	defer s.Close()
	if len(s.VIPs()) > 0 || s.Damage() != nil || s.PinsErr != nil || s.Kubelet.Err != nil {
		t.Errorf("got the VIPs %v from %+v", s.VIPs(), s)
	}
}

func TestUnreadableFileIsAnError(t *testing.T) {
	for _, name := range []string{"state.json", config.LastGoodFile, config.ModeFile} {
		dirs := emptyNode(t)
		write(t, filepath.Join(dirs.StateDir, name), "{ cut short")
		if Read(dirs).Damage() == nil {
			t.Errorf("a damaged %s gives no error", name)
		}
	}
	dirs := emptyNode(t)
	write(t, filepath.Join(dirs.HostRoot, "etc/kubernetes/kubelet.conf"), "{ cut short")
	if Read(dirs).Kubelet.Err == nil {
		t.Error("a damaged kubeconfig of kubelet's gives no error")
	}
}

func TestVIPsComeFromTheConfigAndTheKernel(t *testing.T) {
	dirs := emptyNode(t)
	write(t, filepath.Join(dirs.StateDir, config.LastGoodFile), "apiVersion: "+config.APIVersion+"\nkind: "+config.Kind+"\n")
	s := Read(dirs)
	service, adopted := netip.MustParseAddrPort("10.96.0.1:443"), netip.MustParseAddrPort("192.0.2.100:6443")
	s.Routes = []model.Route{{VIP: service, Kind: model.ServiceVIP}, {VIP: adopted, Kind: model.AdoptedVIP}}

	want := Distinct(append(config.Default().Settings.Loopback(), service))
	if got := s.VIPs(); s.Damage() != nil || !slices.Equal(got, want) {
		t.Errorf("got %v (%v), want %v", got, s.Damage(), want)
	}
}
