package lab

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/apivip/apivip/test/lab/programs"
)

// Account is one of the ServiceAccounts that apivip ships.
type Account string

// The accounts.
const (
	WorkerAccount       Account = "apivip-worker"
	ControlPlaneAccount Account = "apivip-control-plane"
)

// GrantShippedRoles makes the roles, bindings and flow control objects of the checkout's deploy/apivip.yaml.
func (cp *ControlPlane) GrantShippedRoles() {
	cp.lab.t.Helper()
	cp.GrantRolesOf(cp.lab.program(programs.Checkout()))
}

// GrantRolesOf is GrantShippedRoles for any source tree, such as that of an older release.
func (cp *ControlPlane) GrantRolesOf(source string) {
	cp.lab.t.Helper()
	manifest, err := os.ReadFile(filepath.Join(source, "deploy/apivip.yaml"))
	cp.lab.check(err, "read the manifest")
	for document := range bytes.SplitSeq(manifest, []byte("\n---\n")) {
		object, _, err := scheme.Codecs.UniversalDeserializer().Decode(document, nil, nil)
		if !runtime.IsMissingKind(err) { // which is a comment
			cp.lab.check(err, "decode the manifest")
			cp.grant(object)
		}
	}
}

// grant makes the object if it bears on what an account may do.
func (cp *ControlPlane) grant(object runtime.Object) {
	cp.lab.t.Helper()
	switch object := object.(type) {
	case *rbacv1.ClusterRole:
		create(cp, cp.Admin().RbacV1().ClusterRoles(), object)
	case *rbacv1.ClusterRoleBinding:
		create(cp, cp.Admin().RbacV1().ClusterRoleBindings(), object)
	case *rbacv1.Role:
		create(cp, cp.Admin().RbacV1().Roles(object.Namespace), object)
	case *rbacv1.RoleBinding:
		create(cp, cp.Admin().RbacV1().RoleBindings(object.Namespace), object)
	case *flowcontrolv1.FlowSchema:
		create(cp, cp.Admin().FlowcontrolV1().FlowSchemas(), object)
	case *flowcontrolv1.PriorityLevelConfiguration:
		create(cp, cp.Admin().FlowcontrolV1().PriorityLevelConfigurations(), object)
	}
}

// AgentKubeconfig writes a kubeconfig with a token of the account, which has only the roles that were granted.
func (cp *ControlPlane) AgentKubeconfig(account Account, server netip.AddrPort) string {
	cp.lab.t.Helper()
	return cp.KubeconfigWith(KubeconfigOptions{Server: server.String(), ServiceAccount: string(account), Unbound: true})
}

// RevokeRoles deletes every binding of a ServiceAccount in Namespace. Open watches go on.
func (cp *ControlPlane) RevokeRoles() (undo func()) {
	l := cp.lab
	l.t.Helper()
	var (
		clusterBindings *rbacv1.ClusterRoleBindingList
		bindings        *rbacv1.RoleBindingList
		revoked         []runtime.Object
	)
	l.Eventually(waitLimit, func() (err error) {
		rbac := cp.Admin().RbacV1()
		if clusterBindings, err = rbac.ClusterRoleBindings().List(context.Background(), metav1.ListOptions{}); err == nil {
			bindings, err = rbac.RoleBindings(metav1.NamespaceAll).List(context.Background(), metav1.ListOptions{})
		}
		return err
	})
	isOurs := func(subject rbacv1.Subject) bool { return subject.Namespace == Namespace }
	for _, b := range clusterBindings.Items {
		if slices.ContainsFunc(b.Subjects, isOurs) {
			remove(cp, b.Name, func() deleter { return cp.Admin().RbacV1().ClusterRoleBindings() })
			b.ResourceVersion, revoked = "", append(revoked, &b)
		}
	}
	for _, b := range bindings.Items {
		if slices.ContainsFunc(b.Subjects, isOurs) {
			remove(cp, b.Name, func() deleter { return cp.Admin().RbacV1().RoleBindings(b.Namespace) })
			b.ResourceVersion, revoked = "", append(revoked, &b)
		}
	}
	if len(revoked) == 0 {
		l.t.Fatalf("no ServiceAccount in %s has a role to revoke", Namespace)
	}
	return l.noteFault(func() {
		for _, binding := range revoked {
			cp.grant(binding)
		}
	}, "the ServiceAccounts in %s have no roles", Namespace)
}

// RecreateServiceAccounts deletes the account of each kubeconfig and makes it anew, so that its
// tokens get 401. An apiserver goes on accepting a token from its cache for up to 10 s: see
// WaitTokensRejected. Open watches go on. RotateTokens ends the fault.
func (cp *ControlPlane) RecreateServiceAccounts() time.Time {
	cp.lab.t.Helper()
	done := map[string]bool{}
	for _, k := range cp.kubeconfigs {
		if name := k.ServiceAccount; name != "" && !done[name] {
			done[name] = true
			remove(cp, name, func() deleter { return cp.Admin().CoreV1().ServiceAccounts(Namespace) })
			create(cp, cp.Admin().CoreV1().ServiceAccounts(Namespace), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}})
		}
	}
	if len(done) == 0 {
		cp.lab.t.Fatalf("no kubeconfig has a ServiceAccount")
	}
	return cp.lab.Notef("the ServiceAccounts are made anew")
}

// WaitTokensRejected waits until every apiserver answers 401 to the token of every kubeconfig.
func (cp *ControlPlane) WaitTokensRejected() time.Time {
	l := cp.lab
	l.t.Helper()
	for _, k := range cp.kubeconfigs {
		if k.tokenFile == "" {
			continue
		}
		for _, s := range cp.Servers {
			client, err := kubernetes.NewForConfig(&rest.Config{
				Host: s.url(APIServerPort), BearerTokenFile: k.tokenFile, TLSClientConfig: rest.TLSClientConfig{CAFile: cp.CAFile},
				Dial: l.bridge.dial, Proxy: http.ProxyURL(nil), QPS: -1, Timeout: 5 * time.Second,
			})
			l.check(err, "make a client for %s", s)
			l.Eventually(waitLimit, func() error {
				if _, err := client.Discovery().ServerVersion(); !apierrors.IsUnauthorized(err) {
					return fmt.Errorf("%s does not reject the token of %s (error: %w)", s, k.ServiceAccount, err)
				}
				return nil
			})
		}
	}
	return l.Notef("every apiserver rejects the tokens")
}
