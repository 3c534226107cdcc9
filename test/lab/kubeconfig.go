package lab

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/apivip/apivip/test/lab/pki"
	"github.com/apivip/apivip/test/lab/programs"
)

// The loopback VIPs.
var (
	Loopback4 = netip.MustParseAddrPort("127.0.0.1:7445")
	Loopback6 = netip.MustParseAddrPort("[::1]:7445")
)

// KubeconfigOptions describes a kubeconfig. The zero value is an administrator's
// client certificate for the first server.
type KubeconfigOptions struct {
	Server        string // host:port
	TLSServerName string
	// Embed puts certificates in the kubeconfig, as kubeadm does, and not in
	// files beside it.
	Embed bool

	// User and Groups go into the client certificate.
	User   string
	Groups []string

	// ServiceAccount asks for a token file instead. The account is made in
	// Namespace, and bound to ClusterRole, which is cluster-admin by default.
	ServiceAccount string
	ClusterRole    string
	// Unbound leaves the account with the roles that it has, such as those of GrantShippedRoles.
	Unbound bool
}

type kubeconfig struct {
	KubeconfigOptions
	cp        *ControlPlane
	name      string
	tokenFile string
	secret    string // the token is good while this Secret exists
}

// Kubeconfig writes an administrator's kubeconfig for an address, and returns
// its path. It has tls-server-name where no certificate names that address.
func (cp *ControlPlane) Kubeconfig(server netip.AddrPort) string {
	cp.lab.t.Helper()
	options := KubeconfigOptions{Server: server.String()}
	if server != cp.Service() && !slices.Contains(cp.Backends(), server) {
		options.TLSServerName = "kubernetes"
	}
	return cp.KubeconfigWith(options)
}

// KubeconfigWith writes a kubeconfig and returns its path. The credential is at
// that path plus ".pem" or ".token". RotateCA and RotateTokens keep them current.
func (cp *ControlPlane) KubeconfigWith(options KubeconfigOptions) string {
	cp.lab.t.Helper()
	options.Server = cmp.Or(options.Server, cp.Servers[0].Backend().String())
	if options.User == "" {
		options.User, options.Groups = "admin", []string{"system:masters"}
	}
	k := &kubeconfig{KubeconfigOptions: options, cp: cp, name: cp.lab.unique("kubeconfig")}
	if k.ServiceAccount != "" {
		k.createServiceAccount()
		k.issueToken()
	}
	cp.kubeconfigs = append(cp.kubeconfigs, k)
	return k.write()
}

func (k *kubeconfig) write() string {
	cp := k.cp
	cp.lab.t.Helper()
	cluster := &api.Cluster{Server: "https://" + k.Server, TLSServerName: k.TLSServerName, CertificateAuthority: cp.CAFile}
	if k.Embed {
		cluster.CertificateAuthority, cluster.CertificateAuthorityData = "", pki.Bundle(cp.cas...)
	}
	user := &api.AuthInfo{TokenFile: k.tokenFile}
	if k.tokenFile == "" {
		pair := cp.cas[0].Issue(pki.Subject{Name: k.User, Groups: k.Groups})
		if k.Embed {
			user.ClientCertificateData, user.ClientKeyData = pair.CertPEM(), pair.KeyPEM()
		} else {
			user.ClientCertificate = cp.writeFile(k.name+".pem", pair.PEM())
			user.ClientKey = user.ClientCertificate
		}
	}
	content, err := clientcmd.Write(api.Config{
		Clusters:       map[string]*api.Cluster{"lab": cluster},
		AuthInfos:      map[string]*api.AuthInfo{"lab": user},
		Contexts:       map[string]*api.Context{"lab": {Cluster: "lab", AuthInfo: "lab"}},
		CurrentContext: "lab",
	})
	cp.lab.check(err, "encode a kubeconfig")
	return cp.writeFile(k.name, content)
}

func (k *kubeconfig) createServiceAccount() {
	k.cp.lab.t.Helper()
	admin := k.cp.Admin()
	create(k.cp, admin.CoreV1().ServiceAccounts(Namespace),
		&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: k.ServiceAccount}})
	if k.Unbound {
		return
	}
	create(k.cp, admin.RbacV1().ClusterRoleBindings(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: k.name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: Namespace, Name: k.ServiceAccount}},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: cmp.Or(k.ClusterRole, "cluster-admin")},
	})
}

func (k *kubeconfig) issueToken() {
	k.cp.lab.t.Helper()
	core := k.cp.Admin().CoreV1()
	k.secret = k.cp.lab.unique("token")
	create(k.cp, core.Secrets(Namespace), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: k.secret}})
	issued, err := core.ServiceAccounts(Namespace).CreateToken(context.Background(), k.ServiceAccount,
		&authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
			ExpirationSeconds: new(int64(24 * 60 * 60)),
			BoundObjectRef:    &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Secret", Name: k.secret},
		}}, metav1.CreateOptions{})
	k.cp.lab.check(err, "get a token for %s", k.ServiceAccount)
	k.tokenFile = k.cp.writeFile(k.name+".token", []byte(issued.Status.Token))
}

// RotateTokens rewrites every token file and revokes the old tokens. An
// apiserver goes on accepting one from its cache for up to 10 s.
func (cp *ControlPlane) RotateTokens() {
	cp.lab.t.Helper()
	for _, k := range cp.kubeconfigs {
		if old := k.secret; old != "" {
			k.issueToken()
			err := cp.Admin().CoreV1().Secrets(Namespace).Delete(context.Background(), old, metav1.DeleteOptions{})
			cp.lab.check(err, "revoke the old token of %s", k.ServiceAccount)
		}
	}
	cp.lab.Notef("the tokens have rotated")
}

// Kubectl is Try for kubectl.
func (h *Host) Kubectl(kubeconfig string, args ...string) (string, error) {
	h.lab.t.Helper()
	own := []string{"--kubeconfig=" + kubeconfig, "--cache-dir=" + h.path("kubectl"), "--request-timeout=10s"}
	return h.Try(h.lab.program(programs.Kubernetes("kubectl")), append(own, args...)...)
}
