# Every release must read this file as it stands. Add samples; change none.
apiVersion: apivip.io/v1alpha1
kind: Config
mode: steer
forgetAfter: 12h
drainWindow: 20s
seeds:
  - 192.0.2.11:6443
  - "[2001:db8::11]:6443"
  - cp.example.com:6443
service:
  enabled: true
  scope: host
loopback:
  enabled: true
  port: 7443
extraVIPs:
  - address: 192.0.2.100:6443
  - {address: 127.0.0.1:7345, backendPort: 9345, check: tcp}
  - {address: 127.0.0.1:8132, service: kube-system/konnectivity, check: tcp}
etcd:
  endpoint: https://127.0.0.1:2379
  caFile: /etc/kubernetes/pki/etcd/ca.crt
  certFile: /etc/kubernetes/pki/etcd/healthcheck-client.crt
  keyFile: /etc/kubernetes/pki/etcd/healthcheck-client.key
packetPath:
  interfaces: ["tap*"]
  xdp: false
rescue:
  enabled: false
attach: children
allow: {removingBusyVIPs: true, shadowingListeners: true}
