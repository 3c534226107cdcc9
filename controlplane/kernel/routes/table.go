// Package routes writes the VIPs and their backends into the kernel's maps, and
// reads back the failures that the node's sockets meet.
package routes

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/maps"
)

var kinds = map[model.VIPKind]maps.Kind{
	model.ServiceVIP:  maps.Service,
	model.LoopbackVIP: maps.Loopback,
	model.ExtraVIP:    maps.Extra,
	model.AdoptedVIP:  maps.Adopted,
}

// Table is the VIPs in the kernel. Apply is for one goroutine at a
// time; the other methods are safe for any.
type Table struct {
	maps  *maps.Maps
	own   maps.Namespace
	slots [maps.MaxVIPs]maps.Slots // of each pool
}

// New takes over the maps as they are, for a node whose network namespace is
// the calling thread's.
func New(m *maps.Maps) (*Table, error) {
	own, err := maps.CurrentNamespace()
	if err != nil {
		return nil, err
	}
	vips, err := m.VIPs()
	if err != nil {
		return nil, err
	}
	t := &Table{maps: m, own: own}
	for pool := range t.slots {
		t.slots[pool] = slotsOf(slices.DeleteFunc(slices.Clone(vips), func(v *maps.VIP) bool { return int(v.Pool) != pool }))
	}
	return t, nil
}

// Routes returns what the kernel holds now.
func Routes(m *maps.Maps) ([]model.Route, error) {
	vips, err := m.VIPs()
	if err != nil {
		return nil, err
	}
	var routes []model.Route
	for _, vip := range vips {
		route := model.Route{VIP: vip.Address, Pool: int(vip.Pool), Node: vip.Backends(vip.Node), Pods: vip.Backends(vip.Pods)}
		route.Distant, route.Terms = vip.Backends(vip.Distant&vip.Node), model.Terms(vip.Terms)
		for kind, stored := range kinds {
			if stored == vip.Kind {
				route.Kind = kind
			}
		}
		routes = append(routes, route)
	}
	return routes, nil
}

// Apply makes the kernel hold these routes and no others. Routes past a limit
// are refused before anything changes.
func (t *Table) Apply(routes []model.Route) error {
	if len(routes) > maps.MaxVIPs {
		return fmt.Errorf("%d VIPs are more than the limit of %d", len(routes), maps.MaxVIPs)
	}
	for pool := range t.slots {
		slots, err := assign(t.slots[pool], slices.DeleteFunc(slices.Clone(routes), func(r model.Route) bool { return r.Pool != pool }))
		if err != nil {
			return err
		}
		t.slots[pool] = slots
	}
	current, err := t.maps.VIPs()
	if err != nil {
		return err
	}

	// Deleting comes first. It makes room, and a renewed lease would bring a lapsed VIP back to life.
	var errs []error
	for _, vip := range current {
		if !slices.ContainsFunc(routes, func(r model.Route) bool { return r.VIP == vip.Address }) {
			errs = append(errs, t.maps.DeleteVIP(vip.Address))
		}
	}
	errs = append(errs, t.Renew(), t.maps.SetDaemons(model.DaemonPrograms()))
	for _, route := range routes {
		slots := t.slots[route.Pool]
		errs = append(errs, t.maps.SetVIP(&maps.VIP{
			Address: route.VIP,
			Kind:    cmp.Or(kinds[route.Kind], maps.Extra),
			Pool:    uint32(route.Pool),
			Slots:   slots,
			Node:    setOf(&slots, route.Node),
			Pods:    setOf(&slots, route.Pods),
			Distant: setOf(&slots, route.Distant),
			Terms:   maps.Terms(route.Terms),
		}))
	}
	return errors.Join(errs...)
}

// EtcdRoute returns what the kernel does with the apiserver's dials to etcd.
func (t *Table) EtcdRoute() (model.EtcdRoute, error) {
	route, err := t.maps.EtcdRoute()
	return model.EtcdRoute(route), err
}

// SetEtcdRoute replaces that.
func (t *Table) SetEtcdRoute(route model.EtcdRoute) error {
	return t.maps.SetEtcdRoute(maps.EtcdRoute(route))
}

// Renew tells the kernel that an agent is keeping the backends up to date.
func (t *Table) Renew() error { return t.maps.SetLease(t.own, maps.Lease) }

// Lapse tells the kernel that no agent is running.
func (t *Table) Lapse() error { return t.maps.SetLease(t.own, 0) }

// Bypass is a net.Dialer.Control that takes the dial past our own hook.
func (t *Table) Bypass(_, address string, conn syscall.RawConn) error {
	backend, err := netip.ParseAddrPort(address)
	if err != nil {
		return err
	}
	var tagErr error
	err = conn.Control(func(fd uintptr) { tagErr = t.maps.Bypass(int(fd), backend) })
	return errors.Join(err, tagErr)
}
