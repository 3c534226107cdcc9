# An emulated machine is too slow for kubeadm's probes, and stalls while Go collects garbage.
spec:
  containers:
    - name: kube-apiserver
      env: [{name: GOGC, value: "off"}, {name: GOMEMLIMIT, value: 1600MiB}]
      livenessProbe: null
      startupProbe: null
      readinessProbe: {periodSeconds: 10}
