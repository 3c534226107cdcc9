package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// AddDeadWebhook registers a validating webhook that never answers and fails open. It holds every
// write of any object for its timeout, which is in whole seconds. It returns once a write is held.
func (cp *ControlPlane) AddDeadWebhook(timeout time.Duration) (undo func()) {
	l := cp.lab
	l.t.Helper()
	var listener net.Listener // from which nothing is ever accepted
	l.check(l.bridge.run(func() (err error) {
		listener, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(machineNet.addr(cp.family(), gatewayNumber), 0)))
		return err
	}), "listen for a dead webhook")
	l.t.Cleanup(func() { listener.Close() })

	name, all := l.unique("dead"), []string{"*"}
	create(cp, cp.Admin().AdmissionregistrationV1().ValidatingWebhookConfigurations(), &registrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Webhooks: []registrationv1.ValidatingWebhook{{
			Name:         "dead.lab.test",
			ClientConfig: registrationv1.WebhookClientConfig{URL: new("https://" + listener.Addr().String())},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.OperationAll},
				Rule:       registrationv1.Rule{APIGroups: all, APIVersions: all, Resources: []string{"*/*"}},
			}},
			TimeoutSeconds: new(int32(timeout.Seconds())), FailurePolicy: new(registrationv1.Ignore),
			SideEffects: new(registrationv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
		}},
	})
	undo = l.noteFault(func() {
		remove(cp, name, func() deleter { return cp.Admin().AdmissionregistrationV1().ValidatingWebhookConfigurations() })
		listener.Close()
	}, "a dead webhook holds each write for %v", timeout)
	l.Eventually(waitLimit, cp.writeIsHeld)
	return undo
}

func (cp *ControlPlane) writeIsHeld() error {
	objects := cp.Admin().CoreV1().ConfigMaps(metav1.NamespaceDefault)
	ctx, cancel := context.WithTimeout(context.Background(), 500*time.Millisecond)
	defer cancel()
	_, err := objects.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "held"}}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if ctx.Err() == nil {
		return errors.Join(errors.New("a write was not held"), err)
	}
	return nil
}

// Like most policies, this one leaves out health checks and the apiserver's own requests.
const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
rules:
- {level: None, nonResourceURLs: ["/healthz*", "/livez*", "/readyz*"]}
- {level: None, users: ["system:apiserver"]}
- {level: Metadata}
`

const auditWebhookConfig = `apiVersion: v1
kind: Config
clusters: [{name: audit, cluster: {server: "http://%s"}}]
contexts: [{name: audit, context: {cluster: audit}}]
current-context: audit
`

// DeadAuditFlags are for RestartAPIServer. They have each request wait for an audit webhook that
// refuses connections, in mode blocking-strict. The apiserver passes /readyz, and answers 500 to
// every other request, those of Server.Admin included.
func (s *Server) DeadAuditFlags() []string {
	s.lab.t.Helper()
	return []string{
		"--audit-policy-file=" + s.writeFile("audit-policy.yaml", []byte(auditPolicy)),
		"--audit-webhook-config-file=" + s.writeFile("audit-webhook.yaml", fmt.Appendf(nil, auditWebhookConfig, s.loopback(1))),
		"--audit-webhook-mode=blocking-strict",
		"--audit-webhook-initial-backoff=10ms",
	}
}
