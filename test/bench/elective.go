package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/apivip/apivip/controlplane/api/status"
	"github.com/apivip/apivip/test/lab"
	"github.com/apivip/apivip/test/lab/protocol"
)

// An electiveCase is a kind of request that TCP alone would take for finished.
type electiveCase struct {
	name string
	load lab.ClientOptions
}

var electiveCases = []electiveCase{
	{"held-2s", lab.ClientOptions{Copies: 250, Hold: 2 * time.Second}},
	{"held-5s", lab.ClientOptions{Copies: 250, Hold: 5 * time.Second}},
	{"held-12s", lab.ClientOptions{Copies: 300, Hold: 12 * time.Second}},
	{"held-30s", lab.ClientOptions{Copies: 400, Hold: 30 * time.Second}},
	{"large-body", lab.ClientOptions{Copies: 250, Hold: 2 * time.Second, BodySize: 64 << 10}},
	{"slow-reader", lab.ClientOptions{Copies: 70, SlowReader: true}},
}

const installLasts = 5 * time.Minute

func electiveFlags(flags *flag.FlagSet) func(lab.T) {
	cuts := 200
	boundedVar(flags, &cuts, "cuts", 1, 1000, strconv.Atoi, "the least for each case")
	only := flags.String("cases", "", "some of held-2s, held-5s, held-12s, held-30s, large-body and slow-reader, with commas")
	return func(t lab.T) {
		measureElective(t, cuts, slices.DeleteFunc(slices.Clone(electiveCases), func(c electiveCase) bool {
			return *only != "" && !slices.Contains(strings.Split(*only, ","), c.name)
		}))
	}
}

// installer installs apivip on one node after another, each of which has many kubelets behind a balancer.
type installer struct {
	t   lab.T
	lab *lab.Lab
	cp  *lab.ControlPlane
}

func measureElective(t lab.T, wanted int, cases []electiveCase) {
	l := lab.New(t)
	in := installer{t, l, l.StartControlPlane(lab.ControlPlaneOptions{Servers: 2, SANs: []string{lab.Floating.Addr().String()}})}
	front := l.NewMachine("balancer")
	l.Float(front)
	front.StartHAProxy(lab.Floating, in.cp.Backends(), lab.HAProxyStock)
	in.cp.StartHeartbeats()
	in.createLargeList()
	webhook := in.cp.StartWebhook()

	rows := [][]string{{"", "cuts", "installs", "seconds from the agent's start", "requests", "held by the webhook", "failed", "relists"}}
	for _, c := range cases {
		var (
			seen           lab.ClientStats
			cuts, installs int
			took           time.Duration
			heldBefore     = webhook.Held()
		)
		for ; cuts < wanted; installs++ {
			stats, moved, within := in.install(c.load, min(wanted-cuts, c.load.Copies*5/6))
			seen, cuts, took = seen.Add(stats), cuts+moved, max(took, within)
		}
		t.Logf("%s: %d cuts, %v", c.name, cuts, seen)
		row := []string{c.name}
		for _, n := range []int{cuts, installs, int(took.Seconds()), seen.Gets + seen.Writes, webhook.Held() - heldBefore, seen.FailedGets + seen.FailedWrites, seen.Relists} {
			row = append(row, strconv.Itoa(n))
		}
		rows = append(rows, row)
	}
	t.Logf("\nEach client stands in for a kubelet: a request 10 s after the last has ended, and a watch event every 2 s. The target is 0 failures.\n\n%s", table(rows))
}

// install starts an agent beside the clients, and lets it move at least that many.
func (in installer) install(load lab.ClientOptions, wanted int) (seen lab.ClientStats, moved int, took time.Duration) {
	node := newWorker(in.lab, apivip)
	defer removeWorker(node)
	load.Kubeconfig = in.cp.KubeconfigWith(lab.KubeconfigOptions{Server: lab.Floating.String(), Embed: true})
	load.LikeKubelet, load.Informers, load.Timeout = true, 1, time.Minute
	conf := filepath.Join(node.HostRoot, "etc/kubernetes/kubelet.conf")
	in.must(os.MkdirAll(filepath.Dir(conf), 0o700))
	in.must(os.Link(load.Kubeconfig, conf))
	kubelets := in.cp.StartClientAs("kubelet", node, load)
	kubelets.WaitWorking()
	time.Sleep(10 * time.Second) // until all have begun
	early := kubelets.Reset().Dials

	began := time.Now()
	agent := node.StartAgent(lab.AgentOptions{Kubeconfig: in.cp.Kubeconfig(in.cp.Servers[0].Backend())})
	agent.WaitReady()
	for moved < wanted {
		if time.Sleep(time.Second); time.Since(began) > installLasts {
			in.t.Fatalf("only %d of %d connections have moved in %s", moved, early, installLasts)
		}
		if report := agent.Status(); len(report.Endpoints) > 0 && report.Endpoints[0].Adopted {
			moved = early - stillEarly(report)
		}
	}
	took = time.Since(began)
	agent.Stop()
	time.Sleep(5 * time.Second) // a slow reader notices a cut only when it has read what it had
	return kubelets.Stats(), moved, took
}

func stillEarly(report status.Report) (sockets int) {
	for _, b := range report.Bypassing {
		if b.Command == "kubelet" {
			sockets += b.Sockets
		}
	}
	return sockets
}

func (in installer) createLargeList() {
	const parts = 16
	for i := range parts {
		_, err := in.cp.Admin().CoreV1().ConfigMaps(metav1.NamespaceSystem).Create(context.Background(), &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("large-", i), Labels: map[string]string{protocol.LargeListLabel: ""}},
			Data:       map[string]string{"padding": strings.Repeat("x", protocol.LargeListSize/parts)},
		}, metav1.CreateOptions{})
		in.must(err)
	}
}

func (in installer) must(err error) {
	if err != nil {
		in.t.Fatalf("set up the clients: %v", err)
	}
}
