package main

// Machines come and go here, and what is remembered of them must not pass for a leak.
const baseConfig = "apiVersion: apivip.io/v1alpha1\nkind: Config\nforgetAfter: 30s\n"

// None of these may harm a client. Any can follow any other.
var goodConfigs = []string{
	baseConfig,
	baseConfig + "extraVIPs: [{address: 192.0.2.250:6443}, {address: 127.0.0.1:7345}]\n",
	baseConfig + "extraVIPs: [{address: 127.0.0.1:7379, backendPort: 2379, check: tcp}]\n",
	baseConfig + "seeds: [192.0.2.1:6443, nowhere.invalid:6443]\n",
	baseConfig + "attach: children\n",
	baseConfig + "drainWindow: 5s\n",
}

// None of these may take effect.
var badConfigs = []string{
	"\n",
	"apiVersion: apivip.io/v1al",
	baseConfig + "seeds: [192.0.2.11:6443\n",
	baseConfig + "lopback: {port: 7000}\n",
	baseConfig + "loopback: {enabled: false}\n",
}

func (w *worker) configure(good string) {
	w.config = good
	w.agent.SetConfig(good)
}
