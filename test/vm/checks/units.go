package checks

import (
	"runtime"

	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/programs"
	"github.com/apivip/apivip/test/vm/guest"
)

const (
	unitsPage = "docs/reference/systemd.md"
	lateName  = "late"
)

// withUnits puts in /root what the manual has an operator bring to a node.
func (r *kubeadmSuite) withUnits(disk guest.Disk) {
	binary, err := programs.Apivip()
	r.must(err)
	disk.Copy(binary, "/root/dist/apivip-linux-"+runtime.GOARCH)
	// The lab's CA stands in for `kubeadm kubeconfig user`.
	disk.Copy(r.rig.KubeconfigWith(lab.KubeconfigOptions{
		Server: lab.Floating.String(), TLSServerName: "kubernetes", Embed: true,
		User: "apivip:node:" + lateName, Groups: []string{"apivip:workers"},
	}), "/root/apivip.conf")
	for _, unit := range []string{"apivip.service", restoreUnit} {
		disk.Copy(r.inDeploy("systemd/"+unit), "/root/deploy/systemd/"+unit)
	}
}

func (r *kubeadmSuite) runUnits() {
	late := r.on(r.late)
	r.rig.Shell.Type("kubectl wait --for=delete namespace/apivip-system namespace/apivip-nodes --timeout=5m")
	r.kubectl("apply", r.manifest("systemd/rbac.yaml"))
	r.rig.StartAgents()
	late.sh("cd /root\n" + r.commands(unitsPage, 2) + "sync")
	late.awaitProtected(lab.Floating)

	late.powerCycle(func() {}, kubeProxyLabel)
	late.wantRestoredFirst()
	late.awaitProtected(lab.Floating)
	late.awaitDaemonsOn(addresses(r.Servers())...)

	late.sh("systemctl disable --now apivip apivip-restore; apivip uninstall; rm /etc/systemd/system/apivip*.service")
	late.awaitNoTraces()
}
