package discovery

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/apivip/apivip/controlplane/model"
)

func TestAServicesEndpoints(t *testing.T) {
	tcp := func(number int32) discoveryv1.EndpointPort { return discoveryv1.EndpointPort{Port: &number} }
	udp := discoveryv1.EndpointPort{Port: new(int32(53)), Protocol: new(corev1.ProtocolUDP)}
	for want, ports := range map[string][]discoveryv1.EndpointPort{
		"map[192.0.2.1:9000:cp-1] <nil>": {udp, tcp(9000)},
		"map[192.0.2.1:8132:cp-1] <nil>": {tcp(8133), tcp(8132)},
		"map[] the endpoints must have exactly one TCP port, or one that is the VIP's port 8132": {tcp(1), tcp(2), {}},
	} {
		event, err := nominate(model.Pool{Service: "a/b", Port: 8132}, []*discoveryv1.EndpointSlice{{}, {
			Ports: ports,
			Endpoints: []discoveryv1.Endpoint{
				{Addresses: []string{"192.0.2.1", "192.0.2.2"}, NodeName: new("cp-1")},
				{Addresses: []string{"192.0.2.3"}, Conditions: discoveryv1.EndpointConditions{Ready: new(false)}},
				{Addresses: []string{"a.name.example"}},
				{},
			},
		}})
		if got := fmt.Sprint(event.Nodes, " ", err); got != want || len(event.Backends) != len(event.Nodes) {
			t.Errorf("got %s and %v, want %s", got, event.Backends, want)
		}
	}
}
