package discovery

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/apivip/apivip/controlplane/cluster/client"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/controlplane/model/problem"
)

// FollowService follows the endpoints of a Service behind an extra VIP, until ctx ends.
// It then clears its warning.
func (c Cluster) FollowService(ctx context.Context, pool model.Pool) {
	subject := fmt.Sprintf("%s:%d", pool.Service, pool.Port)
	if pool.TCP {
		subject += " (tcp)"
	}
	report := func(err error) {
		if err != nil {
			err = fmt.Errorf("cannot use the endpoints of %s: %w", pool.Service, err)
		}
		c.Warn(problem.SourceExtraVIP.About(subject), err)
	}
	defer report(nil)
	namespace, name, _ := strings.Cut(pool.Service, "/")
	client.Follow(ctx, c.Conn, c.slicesOf(namespace, name), func(u client.Update[*discoveryv1.EndpointSlice]) {
		event, err := nominate(pool, u.All)
		c.Send(event)
		report(err)
	}, client.Failures(report))
}

func nominate(pool model.Pool, slices []*discoveryv1.EndpointSlice) (event model.Nominated, err error) {
	event = model.Nominated{Pool: pool, Source: model.SourceEndpoints, Nodes: map[netip.AddrPort]string{}}
	for _, slice := range slices {
		port, ok := servicePort(slice.Ports, pool.Port)
		if !ok && len(slice.Endpoints) > 0 {
			err = fmt.Errorf("the endpoints must have exactly one TCP port, or one that is the VIP's port %d", pool.Port)
		}
		for _, endpoint := range slice.Endpoints {
			if !ptr.Deref(endpoint.Conditions.Ready, true) {
				continue
			}
			// An endpoint's further addresses belong to the same pod.
			for _, address := range withPort(endpoint.Addresses[:min(1, len(endpoint.Addresses))], port) {
				if len(event.Backends) == maxListed {
					return event, errTooManyListed
				}
				event.Backends = append(event.Backends, address)
				event.Nodes[address] = ptr.Deref(endpoint.NodeName, "")
			}
		}
	}
	return event, err
}

// servicePort picks the only TCP port, or among several the preferred one.
func servicePort(ports []discoveryv1.EndpointPort, preferred uint16) (int32, bool) {
	var tcp []int32
	for _, port := range ports {
		if port.Port == nil || ptr.Deref(port.Protocol, corev1.ProtocolTCP) != corev1.ProtocolTCP {
			continue
		}
		if *port.Port == int32(preferred) {
			return *port.Port, true
		}
		tcp = append(tcp, *port.Port)
	}
	if len(tcp) != 1 {
		return 0, false
	}
	return tcp[0], true
}
