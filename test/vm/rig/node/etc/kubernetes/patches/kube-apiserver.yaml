# An emulated machine is too slow for kubeadm's probes.
spec:
  containers:
    - name: kube-apiserver
      env: [{name: GOGC, value: "400"}]
      livenessProbe: null
      startupProbe: null
      readinessProbe: {periodSeconds: 10}
