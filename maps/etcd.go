package maps

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/cilium/ebpf"

	"github.com/apivip/apivip/bpf"
)

// EtcdRoute says where the apiserver's dials to etcd go. bpf/etcd.h explains its fields.
type EtcdRoute struct {
	Started                               uint64
	Endpoint, Peer                        netip.AddrPort
	Usable, Away                          bool
	ClusterID, MemberID, PeerID, SumOfIDs uint64
	Since                                 time.Time
}

// SetEtcdRoute replaces the route in one step. The zero route leaves every dial alone.
func (m *Maps) SetEtcdRoute(r EtcdRoute) error {
	value := bpf.ApivipEtcdRoute{
		Started: r.Started, Endpoint: encodeEndpoint(r.Endpoint), Peer: encodeEndpoint(r.Peer), Usable: r.Usable, Away: r.Away,
		ClusterId: r.ClusterID, MemberId: r.MemberID, PeerId: r.PeerID, SumOfIds: r.SumOfIDs,
	}
	if !r.Since.IsZero() {
		value.Since = r.Since.UnixNano()
	}
	if err := m.raw.ApivipEtcd.Update(only, &value, ebpf.UpdateLock); err != nil {
		return fmt.Errorf("set the route to etcd: %w", err)
	}
	return nil
}

// EtcdRoute returns the route that is in force.
func (m *Maps) EtcdRoute() (EtcdRoute, error) {
	var value bpf.ApivipEtcdRoute
	if err := m.raw.ApivipEtcd.LookupWithFlags(only, &value, ebpf.LookupLock); err != nil {
		return EtcdRoute{}, fmt.Errorf("read the route to etcd: %w", err)
	}
	r := EtcdRoute{
		Started: value.Started, Endpoint: decodeEndpoint(value.Endpoint), Peer: decodeEndpoint(value.Peer), Usable: value.Usable, Away: value.Away,
		ClusterID: value.ClusterId, MemberID: value.MemberId, PeerID: value.PeerId, SumOfIDs: value.SumOfIds,
	}
	if value.Since != 0 {
		r.Since = time.Unix(0, value.Since)
	}
	return r, nil
}
