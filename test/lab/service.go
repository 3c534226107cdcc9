package lab

import (
	"context"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Service is one with a single port. The lab has no controller-manager,
// so a test keeps its EndpointSlice.
type Service struct {
	Address netip.AddrPort // its cluster IP and port

	cp    *ControlPlane
	slice *discoveryv1.EndpointSlice
}

// NewService makes a Service with no endpoints.
func (cp *ControlPlane) NewService(namespace, name string, port, targetPort uint16) *Service {
	cp.lab.t.Helper()
	admin := cp.Admin()
	service, err := admin.CoreV1().Services(namespace).Create(context.Background(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: int32(port)}}},
	}, metav1.CreateOptions{})
	cp.lab.check(err, "create the Service %s", name)
	slice, err := admin.DiscoveryV1().EndpointSlices(namespace).Create(context.Background(), &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{GenerateName: name + "-", Labels: map[string]string{discoveryv1.LabelServiceName: name}},
		AddressType: discoveryv1.AddressType(cp.family().String()),
		Ports:       []discoveryv1.EndpointPort{{Port: new(int32(targetPort))}},
	}, metav1.CreateOptions{})
	cp.lab.check(err, "create the EndpointSlice of %s", name)
	return &Service{Address: netip.AddrPortFrom(netip.MustParseAddr(service.Spec.ClusterIP), port), cp: cp, slice: slice}
}

// SetEndpoints lists these as ready, and no others. Each is at the target port.
func (s *Service) SetEndpoints(endpoints ...netip.AddrPort) {
	l := s.cp.lab
	l.t.Helper()
	s.slice.Endpoints = nil
	for _, endpoint := range endpoints {
		s.slice.Endpoints = append(s.slice.Endpoints, discoveryv1.Endpoint{
			Addresses:  []string{endpoint.Addr().String()},
			Conditions: discoveryv1.EndpointConditions{Ready: new(true), Serving: new(true), Terminating: new(false)},
		})
	}
	slice, err := s.cp.Admin().DiscoveryV1().EndpointSlices(s.slice.Namespace).Update(context.Background(), s.slice, metav1.UpdateOptions{})
	l.check(err, "update the EndpointSlice %s", s.slice.Name)
	s.slice = slice
	l.Notef("the EndpointSlice %s lists %v", slice.Name, endpoints)
}
