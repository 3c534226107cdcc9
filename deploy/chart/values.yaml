# What to install.
#   daemonset  the agents, their config and their roles; `helm uninstall` cleans the nodes
#   systemd    only the roles, for agents that systemd runs
#   uninstall  only a DaemonSet that removes apivip from every node
variant: daemonset

image:
  repository: localhost/apivip
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: [] # names of Secrets

# The config file, less apiVersion and kind. Agents reload it by themselves.
config:
  mode: evict
  # Apiserver addresses, as host:port. With no kube-proxy, a node's first start needs one.
  seeds: []

# Put the binary and apivip-restore.service on each host, so that the VIPs are
# back before kubelet starts.
installRestore: true

# Whose etcd client files the control-plane agents get: kubeadm, k3s, rke2 or
# none. A pod does not start where they are missing, so external etcd needs none.
etcdLayout: kubeadm

# An address, such as ":7447", that serves /metrics alone, without authentication.
metricsListen: ""

# For the Prometheus operator, whose CRDs must be there. The labels are those by
# which your Prometheus selects such objects, as in {release: kube-prometheus-stack}.
podMonitor:
  enabled: false # it also makes an empty metricsListen ":7447"
  labels: {}
  interval: "" # Prometheus's own
prometheusRule:
  enabled: false
  labels: {}

# Hold each writer of heartbeats to its own Lease: always, never, or auto for
# where the cluster has ValidatingAdmissionPolicy.
admissionPolicy: auto

# Limits every DaemonSet to some nodes.
nodeSelector: {}

# Of workers. Control-plane machines are updated one at a time.
maxUnavailable: 10%

resources:
  requests:
    cpu: 10m
    memory: 64Mi

systemd:
  # The group of the workers' credentials. By default they use kubelet's.
  workerGroup: system:nodes

uninstall:
  # Clean a node although its kubelet or other clients depend on a VIP. `helm uninstall`
  # takes no values, so set this with `helm upgrade` first.
  force: false
