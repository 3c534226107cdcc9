# The lab runs the leader. A second one would only take processor time.
spec:
  containers:
    - name: kube-controller-manager
      command: [/bin/sleep, 1d]
      livenessProbe: null
      startupProbe: null
      readinessProbe: null
