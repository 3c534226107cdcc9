package packets

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/maps"
)

func isEthernet(link netlink.Link) bool { return link.Attrs().EncapType == "ether" }
func isLoopback(link netlink.Link) bool { return link.Attrs().Flags&net.FlagLoopback != 0 }

func assignRoles(wanted model.PacketPath, links []netlink.Link, exits maps.Exits) (map[int]loader.Role, error) {
	roles := map[int]loader.Role{}
	for _, index := range exits {
		roles[index] = loader.Exit
	}
	// A pod's SYN to a backend on this node does not pass through any exit.
	isBackend := slices.ContainsFunc(links, func(link netlink.Link) bool { return isLoopback(link) && roles[link.Attrs().Index] != 0 })

	var errs []error
	for _, link := range links {
		attrs := link.Attrs()
		if isBackend && link.Type() == "veth" && (roles[attrs.Index]|roles[attrs.MasterIndex])&loader.Exit == 0 {
			roles[attrs.Index] |= loader.FacesPod
		}
		switch {
		case isLoopback(link) || !matches(wanted.Interfaces, attrs.Name):
		case !isEthernet(link):
			errs = append(errs, fmt.Errorf("%s carries no Ethernet frames: take it out of packetPath.interfaces", attrs.Name))
		case wanted.XDP:
			roles[attrs.Index] |= loader.FacesGuest | loader.WithXDP
		default:
			roles[attrs.Index] |= loader.FacesGuest
		}
	}
	return roles, errors.Join(errs...)
}

// podSetUp is how long a CNI may be at work on a new link.
const podSetUp = 5 * time.Second

// spareNewPods keeps our qdisc off new pods' links for a while, on kernels without TCX.
// Otherwise the bandwidth plugin could not add its own qdisc, and the pod would fail to start.
func (p *Path) spareNewPods(links []netlink.Link, roles map[int]loader.Role) {
	before := p.appeared
	p.appeared, p.waiting = map[int]time.Time{}, false
	for _, link := range links {
		index := link.Attrs().Index
		appeared, known := before[index]
		if !known && before != nil {
			appeared = time.Now()
		}
		p.appeared[index] = appeared
		if roles[index]&loader.FacesPod != 0 && time.Since(appeared) < podSetUp && !loader.HasTCX() {
			roles[index] &^= loader.FacesPod
			p.waiting = true
		}
	}
}

func matches(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, name) // the config has already validated the pattern
		return matched
	})
}

// WatchLinks calls changed once it listens, and then whenever an interface, a TC
// filter or an IP address comes, goes or changes, until ctx ends.
func WatchLinks(ctx context.Context, changed func()) error {
	socket, err := nl.Subscribe(unix.NETLINK_ROUTE, unix.RTNLGRP_LINK, unix.RTNLGRP_TC, unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV6_IFADDR)
	if err != nil {
		return fmt.Errorf("follow the interfaces: %w", err)
	}
	stop := context.AfterFunc(ctx, socket.Close)
	for err == nil || errors.Is(err, unix.ENOBUFS) { // a lost message was a change too
		changed()
		_, _, err = socket.Receive()
	}
	if !stop() {
		return nil
	}
	socket.Close()
	return fmt.Errorf("follow the interfaces: %w", err)
}
