package kubeconfig

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/controlplane/host/bootunit"
	"github.com/apivip/apivip/controlplane/host/kubelet"
	"github.com/apivip/apivip/test/fakeapi"
)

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
