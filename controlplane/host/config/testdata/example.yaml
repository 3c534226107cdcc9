apiVersion: apivip.io/v1alpha1
kind: Config                       # every key below is optional
mode: evict                        # observe: change nothing; steer: new dials only
seeds: [192.0.2.11:6443, cp.example.com:6443]    # the kubeconfig's server is one too, unless it is a VIP
service: {enabled: true, scope: all}
loopback: {enabled: true, port: 7445}
extraVIPs:
  - {address: 192.0.2.100:6443}
  - {address: 127.0.0.1:7345, backendPort: 9345, check: tcp}
  - {address: 127.0.0.1:8132, service: kube-system/konnectivity, check: tcp}
etcd:                              # with --heartbeat; default: kubeadm's, then k3s's and RKE2's
  endpoint: https://127.0.0.1:2379 # http:// needs no files
  caFile: ...
  certFile: ...
  keyFile: ...
packetPath: {interfaces: ["tap*"], xdp: false}
rescue: {enabled: false}
