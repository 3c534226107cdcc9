package lab

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/apivip/apivip/test/lab/pki"
	"github.com/apivip/apivip/test/lab/protocol"
)

// Webhook is a validating webhook that is slow. It holds each write of a ConfigMap for as long as
// the object's label says, which ClientOptions.Hold sets, and then allows it.
type Webhook struct{ held atomic.Int64 }

// Held counts the writes that it has begun to hold.
func (w *Webhook) Held() int { return int(w.held.Load()) }

// StartWebhook serves one from a machine of its own.
func (cp *ControlPlane) StartWebhook() *Webhook {
	l := cp.lab
	l.t.Helper()
	var (
		w, m      = new(Webhook), l.NewMachine("webhook")
		address   = m.AddrPort(cp.family(), 8443)
		ca        = pki.NewCA("webhook")
		subject   = pki.Subject{Name: "webhook"}
		listener  net.Listener
		listenErr error
	)
	subject.Addrs = append(subject.Addrs, address.Addr())
	pem := ca.Issue(subject).PEM()
	certificate, err := tls.X509KeyPair(pem, pem)
	m.Do(func() { listener, listenErr = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address)) })
	l.check(errors.Join(err, listenErr), "listen on %s", m)
	server := &http.Server{Handler: w, TLSConfig: &tls.Config{Certificates: []tls.Certificate{certificate}}}
	l.t.Cleanup(func() { server.Close() })
	go func() { _ = server.ServeTLS(listener, "", "") }() // until it is closed

	create(cp, cp.Admin().AdmissionregistrationV1().ValidatingWebhookConfigurations(), &registrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "slow"},
		Webhooks: []registrationv1.ValidatingWebhook{{
			Name:         "slow.lab.test",
			ClientConfig: registrationv1.WebhookClientConfig{URL: new("https://" + address.String()), CABundle: ca.CertPEM()},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create, registrationv1.Update},
				Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"}},
			}},
			ObjectSelector: &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: protocol.HoldLabel, Operator: metav1.LabelSelectorOpExists}}},
			// The longest that the API allows. A write that is held for all of it then goes through.
			TimeoutSeconds: new(int32(30)), FailurePolicy: new(registrationv1.Ignore),
			SideEffects: new(registrationv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
		}},
	})
	return w
}

func (w *Webhook) ServeHTTP(answer http.ResponseWriter, r *http.Request) {
	var (
		review admissionv1.AdmissionReview
		object metav1.PartialObjectMetadata
	)
	if json.NewDecoder(r.Body).Decode(&review) != nil || review.Request == nil || json.Unmarshal(review.Request.Object.Raw, &object) != nil {
		http.Error(answer, "not an AdmissionReview", http.StatusBadRequest)
		return
	}
	hold, _ := time.ParseDuration(object.Labels[protocol.HoldLabel]) // one that cannot be read holds nothing
	w.held.Add(1)
	select {
	case <-r.Context().Done():
	case <-time.After(hold):
	}
	review.Request, review.Response = nil, &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
	_ = json.NewEncoder(answer).Encode(review) // the apiserver has given up
}
