package apiserver

import (
	"fmt"
	"strings"
	"testing"
)

func TestEtcdEndpoint(t *testing.T) {
	for flags, want := range map[string]string{
		"--v=2 --etcd-servers=https://127.0.0.1:2379 --allow-privileged":                          "127.0.0.1 [127.0.0.1:2379]",
		"--allow-privileged --etcd-servers https://[::1]:2379/":                                   "::1 [[::1]:2379]",
		"--etcd-servers=https://localhost:2379":                                                   "localhost [127.0.0.1:2379 [::1]:2379]",
		"--etcd-servers=https://127.0.0.1:2379,https://192.0.2.2:2379":                            "has 2 etcd endpoints",
		"--etcd-servers=https://127.0.0.1:2379 --etcd-servers=https://192.0.2.2:2379":             "has 2 etcd endpoints",
		"--etcd-servers=https://127.0.0.1:4001 --etcd-servers-overrides=/events#https://[::1]:42": "has 2 etcd endpoints",
		"--etcd-servers=https://etcd.example.com:2379":                                            "etcd.example.com:2379, is not a port on loopback",
		"--etcd-servers=https://192.0.2.1:2379":                                                   "not a port on loopback",
		"--etcd-servers=unix:///run/kine.sock":                                                    "not an https:// address",
		"":                                                                                        "has 0 etcd endpoints",
	} {
		name, addresses, err := etcdEndpoint(strings.Fields("kube-apiserver " + flags))
		got := fmt.Sprint(name, " ", addresses)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", flags, got, want)
		}
	}
}
