apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  annotations:
    apivip.io/address: 192.0.2.11:6443
    apivip.io/incarnation: 5f0c1e9a7b3d2c41
    apivip.io/other-addresses: 203.0.113.11:6443
    apivip.io/picture: '{"nodes":5000,"service":["10.96.0.1:443"],"listed":["192.0.2.11:6443"],"listedVersion":7,"machines":[{"name":"cp-a","addresses":["203.0.113.11"],"drain":"apivip.io/drain"}],"machinesVersion":9,"identities":["192.0.2.11:6443"],"hosts":[{"name":"cp-b","addresses":["2001:db8::c"]}],"doubted":["192.0.2.13:6443"]}'
    apivip.io/reason: etcd-member-removed
    apivip.io/sequence: "2"
    apivip.io/state: removed
  labels:
    apivip.io/heartbeat: v1
  name: cp-a
  namespace: apivip-system
  ownerReferences:
  - apiVersion: v1
    kind: Node
    name: cp-a
    uid: 0b6f6c0e-5a41-4c0b-9d0e-3f1f0a9c7e11
spec:
  holderIdentity: cp-a
  renewTime: "2026-01-02T03:04:05.000000Z"
