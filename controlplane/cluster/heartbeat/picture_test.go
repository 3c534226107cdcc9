package heartbeat

import (
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	coordinationv1 "k8s.io/api/coordination/v1"
	"sigs.k8s.io/yaml"

	"github.com/apivip/apivip/controlplane/model"
)

func whole() model.Heartbeat {
	second := netip.MustParseAddrPort("203.0.113.11:6443")
	return model.Heartbeat{Report: sample, Addresses: []netip.AddrPort{second}, Picture: &model.Picture{
		Nodes: 5000, Service: []netip.AddrPort{netip.MustParseAddrPort("10.96.0.1:443")},
		Listed: []netip.AddrPort{sample.Address}, ListedVersion: 7, Doubted: []netip.AddrPort{netip.MustParseAddrPort("192.0.2.13:6443")},
		Machines: []model.Machine{{Name: "cp-a", Addresses: []netip.Addr{second.Addr()}, Drain: model.DrainAnnotation}}, MachinesVersion: 9,
		Identities: []netip.AddrPort{sample.Address}, Hosts: []model.Machine{{Name: "cp-b", Addresses: []netip.Addr{netip.MustParseAddr("2001:db8::c")}}},
	}}
}

func TestFormatV1WithAPicture(t *testing.T) {
	stored, err := os.ReadFile("testdata/v1/lease-with-picture.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var lease coordinationv1.Lease
	if err := yaml.UnmarshalStrict(stored, &lease); err != nil {
		t.Fatal(err)
	}
	read := model.Heartbeat{Report: sample, Addresses: claimOf(&lease, sample).Addresses[1:], Picture: pictureOf(&lease)}
	if diff := cmp.Diff(whole(), read, cmpopts.EquateComparable(netip.Addr{}, netip.AddrPort{})); diff != "" {
		t.Errorf("(-want +read):\n%s", diff)
	}
	written := encode(sample, "", time.Now())
	describe(written, whole())
	if diff := cmp.Diff(lease.Annotations, written.Annotations); diff != "" {
		t.Errorf("(-want +written):\n%s", diff)
	}
}

func TestABadPictureLeavesTheReport(t *testing.T) {
	for _, spoil := range [][2]string{
		{"{", ""}, {"5000", "-1"}, {"10.96.0.1", "0.0.0.0"}, {"cp-a", `\u001b[2J`}, {"apivip.io/drain", "a b"}, {"{", "{" + strings.Repeat(" ", maxPictureSize)},
	} {
		lease := encode(sample, "", time.Now())
		describe(lease, whole())
		lease.Annotations[pictureKey] = strings.Replace(lease.Annotations[pictureKey], spoil[0], spoil[1], 1)
		events, err := listed(t, lease)
		if got := events[1].(model.Reported); err != nil || got.Report != sample || got.Picture != nil {
			t.Errorf("with %.20q for %q: %+v, %v", spoil[1], spoil[0], got, err)
		}
	}
}
