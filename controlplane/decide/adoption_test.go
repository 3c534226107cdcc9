package decide_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/apivip/apivip/controlplane/decide"
	"github.com/apivip/apivip/controlplane/model"
)

var (
	threeServers = named(model.SourceEndpoints, "192.0.2.1:6443", "192.0.2.2:6443", "192.0.2.3:6443")
	balancer     = netip.MustParseAddrPort("192.0.2.100:6443")
)

func adopting() model.Settings {
	settings := defaults
	settings.Adopt = true
	return settings
}

// verdict tells of the first endpoint: why it was refused, or where it leads.
func verdict(plan model.Plan) string {
	if len(plan.Adoptions) == 0 {
		return "no endpoint"
	}
	a := plan.Adoptions[0]
	i := slices.IndexFunc(plan.Routes, func(r model.Route) bool { return r.VIP == a.Address && r.Kind == model.AdoptedVIP })
	if i < 0 {
		return string(a.Refusal)
	}
	route := plan.Routes[i]
	return fmt.Sprintf("%s%v, pods %v, daemons only %v", a.Refusal, route.Node, route.Pods, route.DaemonsOnly)
}

func TestAdoption(t *testing.T) {
	const all = "[192.0.2.1:6443 192.0.2.2:6443 192.0.2.3:6443], pods [], daemons only "
	servers, kubePrism := threeServers.Backends, netip.MustParseAddrPort("127.0.0.1:7445")
	onTheFirst := model.Located{Addresses: []netip.Addr{servers[0].Addr()}}
	for name, tc := range map[string]struct {
		change func(*model.Endpoint, *model.Settings)
		also   model.Event
		want   string
	}{
		"a balancer":                           {want: all + "false"},
		"also on a control-plane machine":      {also: onTheFirst, want: all + "false"},
		"one that routes by name":              {change: func(e *model.Endpoint, _ *model.Settings) { e.Shows = model.ShowsByName }, want: all + "true"},
		"one on the port of HTTPS":             {change: moved("192.0.2.100:443"), want: all + "true"},
		"one in the other family":              {change: moved("[2001:db8::100]:6443"), want: all + "true"},
		"another machine's apiserver":          {change: moved(servers[0].String()), want: all + "true"},
		"this machine's":                       {change: moved(servers[0].String()), also: onTheFirst, want: "own-apiserver"},
		"loopback on a worker":                 {change: at("127.0.0.1:6443", true), want: all + "false"},
		"loopback beside an apiserver":         {change: at("127.0.0.1:6444", true), also: onTheFirst, want: "own-apiserver"},
		"a balancer at our loopback VIP":       {change: at(kubePrism.String(), true), want: all + "false"},
		"our loopback VIP itself":              {change: at(kubePrism.String(), false), want: "no endpoint"},
		"a floating address that is here":      {change: at(balancer.String(), true), want: "held-here"},
		"a gateway":                            {change: func(e *model.Endpoint, _ *model.Settings) { e.Shows = model.ShowsOther }, want: "ends-tls"},
		"one that has never answered":          {change: func(e *model.Endpoint, _ *model.Settings) { e.Shows = model.ShowsNothing }, want: "never-answered"},
		"a name that one certificate has":      {change: func(e *model.Endpoint, _ *model.Settings) { e.Valid, e.Invalid = servers[:1], servers[1:] }, want: "name-missing"},
		"certificates that are yet to be seen": {change: func(e *model.Endpoint, _ *model.Settings) { e.Valid = nil }, want: "unchecked"},
		"a name that two certificates have":    {change: func(e *model.Endpoint, _ *model.Settings) { e.Valid = servers[1:] }, want: "[192.0.2.2:6443 192.0.2.3:6443], pods [], daemons only false"},
		"adoption is off":                      {change: func(_ *model.Endpoint, s *model.Settings) { s.Adopt = false }, want: "off"},
		"an extra VIP already":                 {change: func(_ *model.Endpoint, s *model.Settings) { s.ExtraVIPs = []netip.AddrPort{balancer} }, want: "no endpoint"},
		"the map is full": {want: "no-room", change: func(_ *model.Endpoint, s *model.Settings) {
			for port := range uint16(model.MaxVIPs - 2) {
				s.ExtraVIPs = append(s.ExtraVIPs, netip.AddrPortFrom(balancer.Addr(), 1+port))
			}
		}},
	} {
		endpoint, settings := model.Endpoint{Address: balancer, Shows: model.ShowsServer, Valid: servers}, adopting()
		if tc.change != nil {
			tc.change(&endpoint, &settings)
		}
		plan := settle(settings, threeServers, tc.also, model.Inspected{Endpoints: []model.Endpoint{endpoint}})
		if got := verdict(plan); got != tc.want {
			t.Errorf("%s: got %s, want %s", name, got, tc.want)
		}
	}
}

func moved(address string) func(*model.Endpoint, *model.Settings) {
	return func(e *model.Endpoint, _ *model.Settings) { e.Address = netip.MustParseAddrPort(address) }
}

func at(address string, listens bool) func(*model.Endpoint, *model.Settings) {
	return func(e *model.Endpoint, _ *model.Settings) {
		e.Address, e.Here, e.Listens = netip.MustParseAddrPort(address), true, listens
	}
}

func TestAnAdoptionOutlastsTheBalancerAndTheAgent(t *testing.T) {
	servers := threeServers.Backends
	seen := model.Inspected{Endpoints: []model.Endpoint{{Address: balancer, Shows: model.ShowsServer, Valid: servers}}}
	last := settle(adopting(), threeServers, seen)

	now := model.Instant(time.Second)
	core := decide.New(decide.Start{Now: now, Settings: adopting(), Memory: last.Memory, Inherited: last.Routes})
	for _, step := range []struct {
		what  string
		event model.Event
		want  string
	}{
		{"a new agent", model.Tick{}, verdict(last)},
		{"it has yet to read what kube-proxy dials", model.Inspected{Partial: true}, verdict(last)},
		{"the balancer and two servers are silent", model.Inspected{Endpoints: []model.Endpoint{{Address: balancer, Valid: servers[:1]}}}, "[192.0.2.1:6443], pods [], daemons only false"},
		{"the last one refuses", model.Probed{Probe: model.Probe{Backend: servers[0], Check: model.Readyz, Began: now}, Result: model.Refused}, "no-server"},
		{"nobody dials it any more", model.Inspected{}, "no endpoint"},
	} {
		if got := verdict(core.Step(now, step.event)); got != step.want {
			t.Errorf("%s: got %s, want %s", step.what, got, step.want)
		}
	}
}

func TestANamedVIPKeepsItsLastAnswers(t *testing.T) {
	settings := defaults
	settings.LoopbackPort, settings.NamedVIPs = 0, []model.NamedVIP{{Host: "api.test", Port: 6443}, {Host: "other.test", Port: 443}}
	answers := func(host string, first, count byte) (e model.Resolved) {
		for i := range count {
			e.Answers = append(e.Answers, model.Answer{Host: host, Address: netip.AddrFrom4([4]byte{203, 0, 113, first + i})})
		}
		return e
	}
	vips := func(plan model.Plan) (text string) {
		for _, route := range plan.Routes {
			text += fmt.Sprintf("%s:%d ", route.VIP, len(route.Node))
		}
		return text
	}
	const want = "203.0.113.5:6443:3 203.0.113.9:443:3 "

	plan := settle(settings, threeServers, answers("api.test", 1, 2), answers("api.test", 5, 1), answers("other.test", 9, 1))
	now := model.Instant(time.Second)
	rebooted := decide.New(decide.Start{Now: now, Settings: settings, Memory: plan.Memory}).Step(now, model.Tick{})
	if vips(plan) != want || vips(rebooted) != want {
		t.Errorf("got %s, and after a reboot %s; want %s", vips(plan), vips(rebooted), want)
	}

	changed := settle(defaults, threeServers, model.Configured{Settings: settings, Answers: plan.Memory.Answers})
	if vips(changed) != want {
		t.Errorf("with a config that brings its answers: got %s", vips(changed))
	}

	plan = settle(settings, threeServers, answers("api.test", 1, model.MaxVIPs))
	if len(plan.Routes) != model.MaxExtraVIPs || len(plan.Warnings) != 1 || plan.Warnings[0].Code != "too-many-vips" {
		t.Errorf("with too many answers: %s and %v", vips(plan), plan.Warnings)
	}
}
