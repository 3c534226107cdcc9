package client

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
)

// errKubeletCertificate refuses a server that could be any worker. Some clusters sign kubelets'
// serving certificates with the apiservers' CA, for the node's name, localhost and any IP
// address that the kubelet asks for.
var errKubeletCertificate = errors.New("it shows a certificate that a kubelet could have been issued, and the EndpointSlice does not list it")

// refuseKubelets fails unless a certificate has two DNS names besides localhost, as every installer's apiserver does.
func refuseKubelets(chain []*x509.Certificate) error {
	leaf := chain[0]
	names := slices.DeleteFunc(slices.Clone(leaf.DNSNames), func(name string) bool { return name == "localhost" })
	if len(slices.Compact(names)) < 2 || slices.Contains(leaf.Subject.Organization, "system:nodes") {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: errKubeletCertificate}
	}
	return nil
}
