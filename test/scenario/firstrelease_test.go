package scenario_test

import (
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/apivip/apivip/controlplane/kernel/routes"
	"github.com/apivip/apivip/controlplane/kernel/sockets"
	"github.com/apivip/apivip/controlplane/model"
	"github.com/apivip/apivip/loader"
	"github.com/apivip/apivip/maps"
	"github.com/apivip/apivip/test/lab"
)

// The sample has the BPF object of release 0.1.0 (commit 2ae2415), and the keys and values that
// this release's own code wrote into its map of VIPs for firstReleasesRoutes.
const firstRelease = "testdata/pins-0.1.0/"

func firstReleasesRoutes() []model.Route {
	at := netip.MustParseAddrPort
	two := []netip.AddrPort{at("192.0.2.12:6001"), at("192.0.2.12:6002")}
	return []model.Route{
		{VIP: at("10.96.0.1:443"), Kind: model.ServiceVIP, Node: two, Pods: two[1:]},
		{VIP: at("127.0.0.1:7445"), Kind: model.LoopbackVIP, Node: two},
		{VIP: at("[::1]:9345"), Kind: model.ExtraVIP, Pool: 1, Node: []netip.AddrPort{at("[2001:db8::c]:6003")}},
	}
}

// pinFirstRelease stands in for an agent of release 0.1.0 that has exited. It pins and attaches the sample as that agent did.
func pinFirstRelease(node *lab.Machine, must func(error)) {
	spec, err := ebpf.LoadCollectionSpec(firstRelease + "apivip_bpfel.o")
	must(err)
	for _, m := range spec.Maps {
		m.Pinning = ebpf.PinByName
	}
	cgroup, err := loader.CgroupID(node.Cgroup)
	mapsDir, linksDir := filepath.Join(node.BPFFS, "v1/maps"), filepath.Join(node.BPFFS, "v1/links", fmt.Sprint(cgroup))
	must(errors.Join(err, os.MkdirAll(mapsDir, 0o700), os.MkdirAll(linksDir, 0o700)))
	old, err := ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{Maps: ebpf.MapOptions{PinPath: mapsDir}})
	must(err)
	defer old.Close()

	sample, err := os.ReadFile(firstRelease + "vips.hex")
	must(err)
	for line := range strings.Lines(string(sample)) {
		key, keyErr := hex.DecodeString(strings.Fields(line)[0])
		value, err := hex.DecodeString(strings.Fields(line)[1])
		must(errors.Join(keyErr, err, old.Maps["apivip_vips"].Put(key, value)))
	}
	var own maps.Namespace
	node.Do(func() { own, err = maps.CurrentNamespace() })
	must(errors.Join(err, old.Maps["apivip_node"].Put(uint32(0), [2]uint64{uint64(own), 0})))

	for name, program := range old.Programs {
		attached, err := link.AttachCgroup(link.CgroupOptions{Path: node.Cgroup, Attach: spec.Programs[name].AttachType, Program: program})
		must(err)
		must(errors.Join(attached.Pin(filepath.Join(linksDir, name)), attached.Close()))
	}
}

func TestTheFirstReleasesPinsAreReadAndTakenOver(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	l, want := lab.New(t), firstReleasesRoutes()
	node, server := l.NewMachine("node"), l.NewMachine("server")
	vip, backends := want[1].VIP, want[1].Node
	for _, backend := range backends {
		server.StartEcho(backend)
	}
	pinFirstRelease(node, must)
	dialer := node.StartDialer()
	before := dialer.DialWith(lab.DialOptions{To: vip, Hold: true})[0]
	must(equal("a dial through the old programs", before.Outcome, lab.OK))
	wantRoutes := func(m *maps.Maps) {
		t.Helper()
		got, err := routes.Routes(m)
		must(errors.Join(err, equal("routes", fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want))))
	}
	wantOnlyLayout := func(layout int) {
		t.Helper()
		dirs, err := filepath.Glob(filepath.Join(node.BPFFS, "v*"))
		must(errors.Join(err, equal("layouts", strings.Join(dirs, " "), filepath.Join(node.BPFFS, fmt.Sprint("v", layout)))))
	}

	t.Log("a command reads them, and changes nothing")
	inspected, err := loader.Inspect(node.BPFFS)
	must(err)
	defer inspected.Close()
	wantRoutes(inspected)
	census, err := sockets.Node{Maps: inspected, Cgroup: node.Cgroup}.Census(nil, nil)
	must(errors.Join(err, equal("connections", census.Counts.To(before.Peer), 1)))
	wantOnlyLayout(1)

	t.Log("an agent's loader imports them, and retires the old programs")
	pins, err := loader.Open(node.BPFFS)
	must(err)
	defer pins.Close()
	wantRoutes(pins.Maps())
	_, err = pins.Attach(node.Cgroup, loader.OnRoot)
	must(errors.Join(err, pins.Retire(func(int) bool { return false })))
	wantOnlyLayout(maps.Layout)
	must(equal("programs on the hook", node.ProgramsOnConnect(), 1))
	dials := node.Dial(vip, 2)
	must(errors.Join(equal("failed dials", len(dials.Failed()), 0), equal("backends of two new dials", len(dials.ByPeer()), 2)))

	t.Log("the connection that the old programs steered has stayed open, and can be reset")
	must(equal("its end", dialer.Dials()[0].End, lab.Pending))
	_, err = sockets.Node{Maps: pins.Maps(), Cgroup: node.Cgroup}.Reset(sockets.To(before.Peer))
	must(err)
	l.Eventually(soon, func() error { return equal("its end", dialer.Dials()[0].End, lab.EOF) })
}
