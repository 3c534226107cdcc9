# An emulated machine is too slow for kubeadm's probes, and stalls while Go collects garbage.
spec:
  containers:
    - name: etcd
      env: [{name: GOGC, value: "off"}, {name: GOMEMLIMIT, value: 900MiB}]
      livenessProbe: null
      startupProbe: null
      readinessProbe: {periodSeconds: 10}
