package kubeconfig

import (
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/util/cert"

	"github.com/apivip/apivip/controlplane/host/bootunit"
	"github.com/apivip/apivip/controlplane/host/safefile"
)

// owner is the client that a kubeconfig is for, where that matters.
type owner string

const (
	anyone            owner = ""
	theKubelet        owner = "kubelet"
	kubeProxy         owner = "kube-proxy"
	scheduler         owner = "scheduler"
	controllerManager owner = "controller-manager"
	administrator     owner = "administrator"
)

// fileNames are kubeadm's, and then k3s's and RKE2's.
var fileNames = map[owner][]string{
	theKubelet:        {"kubelet.conf", "bootstrap-kubelet.conf", "kubelet/kubeconfig", "kubelet/bootstrap-kubeconfig", "kubelet.kubeconfig"},
	kubeProxy:         {"kube-proxy.conf", "kube-proxy.kubeconfig", "kube-proxy/kubeconfig", "kubeproxy.kubeconfig"},
	scheduler:         {"scheduler.conf", "scheduler.kubeconfig"},
	controllerManager: {"controller-manager.conf", "controller.kubeconfig"},
	administrator:     {"admin.conf", "super-admin.conf", "admin.kubeconfig", "k3s.yaml", "rke2.yaml"},
}

// apiserverFiles are on a control-plane machine even while its apiserver is down.
var apiserverFiles = []string{
	"/etc/kubernetes/manifests/kube-apiserver.yaml",
	"/var/lib/rancher/k3s/server/tls/serving-kube-apiserver.crt",
	"/var/lib/rancher/rke2/server/tls/serving-kube-apiserver.crt",
}

// ownerOf first checks whether kubelet is configured with the file, and then looks at the file itself.
func (n Node) ownerOf(f *file) (who owner, bootstrap bool) {
	info, _ := os.Stat(f.target) // it has just been read
	for _, kubeconfig := range n.Kubelet.Kubeconfigs {
		if kubeconfig.Is(info) {
			return theKubelet, kubeconfig.Bootstrap
		}
	}
	return f.owner(), f.bootstraps()
}

// owner looks at the file's name, and then at its certificate. The name comes
// first because kubelet's file holds a token at first, or even an administrator's key.
func (f *file) owner() owner {
	given, _ := filepath.Abs(f.Path) // it worked for the target
	for _, path := range []string{given, f.target} {
		for who, names := range fileNames {
			if slices.ContainsFunc(names, func(name string) bool { return strings.HasSuffix(path, "/"+name) }) {
				return who
			}
		}
	}
	subject := f.subject()
	return ownerByUser(subject.CommonName, subject.Organization)
}

func ownerByUser(name string, groups []string) owner {
	switch {
	case strings.HasPrefix(name, "system:node:"), strings.HasPrefix(name, "system:bootstrap:"):
		return theKubelet
	case name == "system:kube-proxy", name == "system:serviceaccount:kube-system:kube-proxy":
		return kubeProxy
	case name == "system:kube-scheduler":
		return scheduler
	case name == "system:kube-controller-manager":
		return controllerManager
	case slices.Contains(groups, "system:masters"), slices.Contains(groups, "kubeadm:cluster-admins"):
		return administrator
	}
	return anyone
}

func (f *file) bootstraps() bool {
	return strings.HasPrefix(filepath.Base(f.Path), "bootstrap-kube") || strings.HasPrefix(filepath.Base(f.target), "bootstrap-kube")
}

// subject is empty without a certificate. A certificate that cannot be read fails the check of the VIP.
func (f *file) subject() pkix.Name {
	user := f.user()
	content := user.ClientCertificateData
	if len(content) == 0 && user.ClientCertificate != "" {
		content, _ = safefile.Read(user.ClientCertificate)
	}
	chain, err := cert.ParseCertsPEM(content)
	if err != nil {
		return pkix.Name{}
	}
	return chain[0].Subject
}

func (n Node) allows(who owner) error {
	const skew = "it must keep its own machine's apiserver, as during an upgrade it may be newer than the others"
	if who == anyone {
		return nil
	}
	sign := n.controlPlane()
	switch {
	case who == scheduler || who == controllerManager: // they run nowhere else
		return fmt.Errorf("it is the %s's: %s", who, skew)
	case who == theKubelet && sign != "":
		return fmt.Errorf("it is kubelet's, on a control-plane machine (%s): %s", sign, skew)
	case who == administrator && sign != "":
		return fmt.Errorf("it is an administrator's, on a control-plane machine (%s): it must keep working when apivip does not", sign)
	case who == theKubelet:
		if err := n.canRestoreAtBoot(); err != nil {
			return fmt.Errorf("it is kubelet's, and `apivip restore` is not set to run at boot (%w): "+
				"after a reboot kubelet would find no VIP", err)
		}
	}
	return nil
}

// controlPlane returns the evidence that this is a control-plane machine, or nothing.
func (n Node) controlPlane() (sign string) {
	for _, name := range apiserverFiles {
		if _, err := os.Stat(filepath.Join(n.Root, name)); err == nil {
			return "it has " + name
		}
	}
	addresses, _ := net.InterfaceAddrs() // there are other signs
	for _, b := range n.Report.Backends {
		own := slices.ContainsFunc(addresses, func(address net.Addr) bool {
			prefix, _ := netip.ParsePrefix(address.String())
			return prefix.Addr() == b.Address.Addr()
		})
		// A worker may have a load balancer on loopback.
		if own && !b.Address.Addr().IsLoopback() || b.Node != "" && b.Node == n.Report.Node {
			return "the apiserver " + b.Address.String() + " is its own"
		}
	}
	return ""
}

// canRestoreAtBoot fails unless the VIPs would be back before kubelet starts, once enableRestore has run.
func (n Node) canRestoreAtBoot() error {
	host := bootunit.Host{Root: n.Root}
	err := host.RestoresAtBoot()
	if errors.Is(err, bootunit.ErrNoUnit) {
		err = host.CanEnable()
	}
	if errors.Is(err, bootunit.ErrNoUnit) {
		return fmt.Errorf("%w; run the agent with --install-restore, and wait until it is ready", err)
	}
	return err
}

// enableRestore installs the unit that the agent has prepared, if there is one.
func (n Node) enableRestore() error {
	host := bootunit.Host{Root: n.Root}
	if host.CanEnable() != nil {
		return nil //nolint:nilerr // the operator has a unit of their own, or has used --force
	}
	return host.Enable()
}
