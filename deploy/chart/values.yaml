# What to install.
#   daemonset  the agents, their config and their roles; `helm uninstall` cleans the nodes
#   systemd    only the roles, for agents that systemd runs
#   uninstall  only a DaemonSet that removes apivip from every node
#   capi-hook  only the drain hook, for a Cluster API management cluster
variant: daemonset

image:
  repository: localhost/apivip
  tag: "" # the chart's appVersion
  digest: "" # as sha256:..., which then decides
  pullPolicy: IfNotPresent
  pullSecrets: [] # names of Secrets

# The config file, without apiVersion and kind. A change restarts no pod.
config:
  mode: evict
  # Apiserver addresses, as host:port. A node's first start needs one only if it has
  # no kube-proxy, and its kubelet dials a VIP.
  seeds: []

# Put the binary on each host and, where kubelet dials a VIP, apivip-restore.service,
# so that the VIPs are back before kubelet starts.
installRestore: true

# More flags for `apivip run`, such as --verbose, or for `apivip capi-hook`.
extraArgs: []

# Whose etcd client files the control-plane agents use, if the host has them: kubeadm, k3s,
# rke2 or none. With auto they look for each.
etcdLayout: auto

# An address, such as ":7447", that serves /metrics alone, without authentication.
metricsListen: ""

# For the Prometheus operator, whose CRDs must be there. The labels are those by
# which your Prometheus selects such objects, as in {release: kube-prometheus-stack}.
podMonitor:
  enabled: false # if true, metricsListen defaults to ":7447"
  labels: {}
  interval: "" # Prometheus's default
prometheusRule:
  enabled: false
  labels: {}

# The admission policies, which keep one node from acting for others: always, never, or auto.
# auto leaves them out only where Helm sees a cluster that lacks ValidatingAdmissionPolicy
# (before Kubernetes 1.30). `helm template` sees no cluster, and includes them.
admissionPolicy: auto

# Limits every DaemonSet to some nodes.
nodeSelector: {}

# For the agents' pods. Each DaemonSet adds its control-plane requirement to the node affinity.
# Removal goes by nodeSelector alone, so use that for nodes that cannot run the image.
affinity: {}
tolerations:
  - operator: Exists
priorityClassName: system-node-critical
podLabels: {}
podAnnotations: {}

# How many workers a rollout updates at once. Control-plane machines go one at a time.
maxUnavailable: 10%

resources:
  requests:
    # An idle agent uses very little of this. It is its share when pods saturate the node.
    cpu: 100m
    memory: 64Mi

systemd:
  # The group of the workers' credentials. With system:nodes they can use kubelet's
  # kubeconfig, but every kubelet then has their rights.
  workerGroup: apivip:workers

uninstall:
  # Clean a node although its kubelet or other clients depend on a VIP. `helm uninstall`
  # takes no values, so set this with `helm upgrade` first.
  force: false
