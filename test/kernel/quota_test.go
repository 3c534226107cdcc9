package kernel_test

import (
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"

	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/maps"
)

const linkQuota = 1024 // LINK_QUOTA in bpf/quota.h

// flood is enough SYNs to take nearly all of a link's reservations.
const flood = linkQuota + linkQuota/4

// newLinks adds links to the node that lead nowhere, and returns their indexes.
func (b *bench) newLinks(count int) (indexes []int) {
	b.t.Helper()
	b.node.Do(func() {
		for i := range count {
			link := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: fmt.Sprint("guest", i)}, PeerName: fmt.Sprint("peer", i)}
			b.must(netlink.LinkAdd(link))
			indexes = append(indexes, link.Index)
		}
	})
	return indexes
}

// sendSYNs runs SYNs from a range of ports as if they came by that link.
func (b *bench) sendSYNs(link, firstPort, count int) (err error) {
	skb := [11]uint32{10: uint32(link)} // struct __sk_buff, as far as its ifindex
	b.node.Do(func() {
		for port := firstPort; port < firstPort+count && err == nil; port++ {
			s := segment{from: netip.AddrPortFrom(guest4, uint16(port)), to: service4, seq: 7, flags: syn}
			_, err = b.rx.Run(&ebpf.RunOptions{Data: s.frame(), Context: skb})
		}
	})
	return err
}

func (b *bench) flowsOn(link int) (count int) {
	flows := b.flows()
	for i := range flows {
		if flows[i].Link == link {
			count++
		}
	}
	return count
}

func (b *bench) wantAtQuota(link int) {
	b.t.Helper()
	if got := b.flowsOn(link); got > linkQuota || got < linkQuota*9/10 {
		b.t.Fatalf("link %d has %d flows, want at most %d and nearly that", link, got, linkQuota)
	}
}

func (b *bench) collectAll() {
	b.t.Helper()
	b.must(b.collector().Collect(time.Hour))
}

// No agent runs here, but for the calls of Collect.
func TestQuota(t *testing.T) {
	b := newBench(t)
	links := b.newLinks(65)
	greedy, modest := links[0], links[64]

	b.step("a guest past its quota passes through and is counted, while its flows go on", func() {
		live := b.shakeHands(b.syn(service4))
		b.must(b.sendSYNs(loader.Loopback, 10000, 4*linkQuota))
		b.wantAtQuota(loader.Loopback)
		b.must(equal("counted", int(b.syns(maps.OverQuota)), 1+4*linkQuota-b.flowsOn(loader.Loopback)))
		b.wantUntouched(b.syn(service4).frame())
		b.pass(b.pass(live).answer(ack))
		b.pass(live.answer(rst))
	})
	b.step("has all of it again each time its flows are collected", func() {
		for round := range 3 {
			b.collectAll()
			b.must(b.sendSYNs(greedy, 10000+round*flood, flood))
			b.wantAtQuota(greedy)
		}
	})
	b.step("gets no more by sending from several CPUs", func() {
		b.collectAll()
		var senders sync.WaitGroup
		errs := make([]error, 4)
		for i := range errs {
			senders.Go(func() { errs[i] = b.sendSYNs(greedy, 10000+i*flood, flood) })
		}
		senders.Wait()
		b.must(errors.Join(errs...))
		b.wantAtQuota(greedy)
	})
	b.step("does not use it up with SYNs that it sends again", func() {
		b.collectAll()
		refused := b.syns(maps.OverQuota)
		for range 20 {
			b.must(b.sendSYNs(greedy, 10000, 100))
		}
		b.must(equal("SYNs over quota", b.syns(maps.OverQuota), refused))
	})
	b.step("nor with flows that have ended, though nobody collects them", func() {
		b.collectAll()
		live := b.shakeHands(b.syn(service4))
		for i := range 2 * linkQuota {
			if last := b.shakeHands(b.syn(service4)); i%2 == 0 {
				b.pass(last.answer(rst))
			} else {
				last.flags = fin | ack
				b.pass(b.pass(b.pass(last).answer(fin | ack)).answer(ack))
			}
		}
		b.must(equal("within the quota", b.flowsOn(loader.Loopback) <= linkQuota, true))
		b.pass(b.pass(live).answer(ack))
		b.pass(live.answer(rst))
	})
	b.step("flows from a release without quotas go on, and leave it as it was", func() {
		b.collectAll()
		live := b.shakeHands(b.syn(service4))
		b.must(b.sendSYNs(greedy, 10000, flood))
		b.clearReservations()
		b.pass(b.pass(live).answer(ack))
		b.collectAll()
		b.must(b.sendSYNs(greedy, 20000, flood))
		b.wantAtQuota(greedy)
	})
	b.step("64 guests at their quota leave room for another", func() {
		for _, link := range links[:64] {
			b.must(b.sendSYNs(link, 30000, flood))
		}
		t.Logf("they have %d flows", len(b.flows()))
		b.must(b.sendSYNs(modest, 10000, 32))
		b.must(equal("the other's flows", b.flowsOn(modest), 32))
	})
}

// clearReservations leaves the flows in the table as a release without quotas would have.
func (b *bench) clearReservations() {
	b.t.Helper()
	reservations, err := ebpf.LoadPinnedMap(filepath.Join(b.node.BPFFS, "v2/maps/apivip_tickets"), nil)
	b.must(err)
	defer reservations.Close()
	blank := make([]byte, reservations.ValueSize())
	for index := range reservations.MaxEntries() {
		b.must(reservations.Put(index, blank))
	}
}
