package outage

// BaseConfig forgets machines soon. They come and go here, and what is remembered of them must not pass for a leak.
const BaseConfig = "apiVersion: apivip.io/v1alpha1\nkind: Config\nforgetAfter: 30s\n"

// GoodConfigs may not harm a client. Any can follow any other.
var GoodConfigs = []string{
	BaseConfig,
	BaseConfig + "extraVIPs: [{address: 192.0.2.250:6443}, {address: 127.0.0.1:7345}]\n",
	BaseConfig + "extraVIPs: [{address: 127.0.0.1:7379, backendPort: 2379, check: tcp}]\n",
	BaseConfig + "seeds: [192.0.2.1:6443, nowhere.invalid:6443]\n",
	BaseConfig + "attach: children\n",
	BaseConfig + "drainWindow: 5s\n",
}

// None of these may take effect.
var badConfigs = []string{
	"\n",
	"apiVersion: apivip.io/v1al",
	BaseConfig + "seeds: [192.0.2.11:6443\n",
	BaseConfig + "lopback: {port: 7000}\n",
	BaseConfig + "loopback: {enabled: false}\n",
}

// Configure gives the agent one of the GoodConfigs.
func (w *Worker) Configure(good string) {
	w.Config = good
	w.Agent.SetConfig(good)
}
