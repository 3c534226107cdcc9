package vm_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/programs"
	"github.com/apivip/apivip/test/lab/protocol"
	"github.com/apivip/apivip/test/vm/guest"
)

// A real guest on a tap, with virtio's offloads. This machine's kernel is the node's.
func TestAGuestOnATap(t *testing.T) {
	const waitLimit = 2 * time.Minute
	l := lab.New(t)
	cp := l.StartControlPlane(lab.ControlPlaneOptions{NoEtcdFailover: true})
	echo := netip.AddrPortFrom(cp.Service().Addr(), 7)
	for _, s := range cp.Servers {
		s.StartEcho(s.AddrPort(lab.IPv4, echo.Port()))
	}
	node := l.NewMachine("node")
	config := func(xdp bool) string {
		return fmt.Sprintf("apiVersion: apivip.io/v1alpha1\nkind: Config\npacketPath: {interfaces: [%q], xdp: %v}\n"+
			"extraVIPs: [{address: %s, backendPort: %d}]\n", lab.GuestLinks, xdp, echo, echo.Port())
	}
	agent := node.StartAgent(lab.AgentOptions{Kubeconfig: cp.Kubeconfig(cp.Servers[0].Backend()), Config: config(false)})
	cp.StartHeartbeats()

	kubeconfig := cp.KubeconfigWith(lab.KubeconfigOptions{Server: cp.Service().String(), Embed: true})
	g := guest.NewOn(t, l, node, "guest", guest.Linux61, func(disk guest.Disk) {
		disk.Write("/opt/lab/kubeconfig", string(must(os.ReadFile(kubeconfig))(t)))
		for _, program := range []string{"apiclient", "dialer"} {
			disk.Copy(must(programs.Build("test/lab/cmd/"+program))(t), "/opt/lab/"+program)
		}
	})
	node.StopOffloading() // so that the servers check each checksum
	g.PowerOn()
	agent.WaitHeartbeats(cp.Backends()...)
	must(g.Run(fmt.Sprintf(`ip route add default via 198.51.100.1
		for p in apiclient dialer; do
			systemd-run -q -E %s=/run/$p /opt/lab/$p
			until test -p /run/$p.out; do sleep 0.1; done
		done`, protocol.PipesEnv)))(t)
	ask := func(program string, question, answer any) {
		t.Helper()
		text := must(json.Marshal(question))(t)
		output := must(g.Run(fmt.Sprintf("echo '%s' 1<>/run/%s.in; timeout 60 head -n 1 /run/%[2]s.out", text, program)))(t)
		if err := json.Unmarshal([]byte(output), answer); err != nil {
			t.Fatal(err)
		}
	}
	wantEchoed := func() {
		t.Helper()
		var dials protocol.Dials
		ask("dialer", protocol.DialerQuestion{Dial: &protocol.DialOptions{To: echo, Stream: true, Timeout: waitLimit}}, &dials)
		l.Eventually(waitLimit, func() error {
			ask("dialer", protocol.DialerQuestion{}, &dials)
			if last := dials[len(dials)-1]; last.Received < 4<<20 {
				return fmt.Errorf("the stream stands at %+v", last)
			}
			return nil
		})
	}
	var stats protocol.ClientStats
	waitWorking := func(gets int, elsewhereThan string) {
		t.Helper()
		l.Eventually(waitLimit, func() error {
			ask("apiclient", protocol.ClientQuestion{}, &stats)
			if !stats.Synced || stats.Gets < gets || stats.Server == "" || stats.Server == elsewhereThan {
				return fmt.Errorf("the client is on %q, and has seen %s", stats.Server, stats)
			}
			return nil
		})
	}

	t.Log("client-go survives the removal of its member")
	load := protocol.ClientOptions{Kubeconfig: "/opt/lab/kubeconfig", GetsPerSecond: 4, Informers: 2, Timeout: time.Minute}
	ask("apiclient", protocol.ClientQuestion{Start: &load}, &stats)
	waitWorking(1, "")
	waitWorking(stats.Gets+8, "") // a watch that is cut in its first second lists again
	victim := cp.Servers[slices.IndexFunc(cp.Servers, func(s *lab.Server) bool { return s.Name == stats.Server })]
	victim.RemoveMember()
	waitWorking(0, victim.Name)
	waitWorking(stats.Gets+8, victim.Name)
	// The server may answer the GET that is in flight with etcd's error, which client-go does not retry.
	if stats.FailedGets > min(stats.EtcdErrors(), 1) || stats.Relists > 0 {
		t.Fatalf("the client was harmed: %s", stats)
	}

	t.Log("bulk data passes TC, and then XDP")
	wantEchoed()
	agent.SetConfig(config(true))
	l.Eventually(waitLimit, func() error {
		if agent.Metric("apivip_xdp_segments_total") == 0 {
			return errors.New("XDP has translated nothing")
		}
		return nil
	})
	wantEchoed()
}
