# Three control-plane nodes, a worker and no kube-proxy, for `make test-kind`.
# It needs Linux with cgroup v2, and a Docker engine that runs as root.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: apivip
networking:
  kubeProxyMode: none
nodes:
  - role: control-plane
  - role: control-plane
  - role: control-plane
  - role: worker
