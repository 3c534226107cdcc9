# Made from deploy/chart by `make manifests`. Do not edit.
---
# Source: apivip/templates/capi-hook.yaml
# For a Cluster API management cluster; see docs/reference/cluster-api.md.
# After deleting this, run `apivip capi-hook --cleanup`, or Machine deletions hang.
apiVersion: v1
kind: Namespace
metadata:
  name: apivip-capi
  labels:
    app.kubernetes.io/name: apivip-capi-hook
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
# Source: apivip/templates/capi-hook.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: apivip-capi-hook
  namespace: apivip-capi
  labels:
    app.kubernetes.io/name: apivip-capi-hook
---
# Source: apivip/templates/capi-hook.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: apivip-capi-hook
  labels:
    app.kubernetes.io/name: apivip-capi-hook
rules:
  - {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [list, watch, patch]}
---
# Source: apivip/templates/capi-hook.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: apivip-capi-hook
  labels:
    app.kubernetes.io/name: apivip-capi-hook
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: apivip-capi-hook}
subjects:
  - {kind: ServiceAccount, namespace: apivip-capi, name: apivip-capi-hook}
---
# Source: apivip/templates/capi-hook.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: apivip-capi-hook
  namespace: apivip-capi
  labels:
    app.kubernetes.io/name: apivip-capi-hook
spec:
  # They need no leader. With two, a cluster that manages itself can replace the
  # dead machine that one of them was on.
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: apivip-capi-hook
  template:
    metadata:
      labels:
        app.kubernetes.io/name: apivip-capi-hook
    spec:
      serviceAccountName: apivip-capi-hook
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: apivip-capi-hook
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: hook
          image: "localhost/apivip:0.3.0"
          imagePullPolicy: IfNotPresent
          args: ["capi-hook"]
          resources:
            requests: {cpu: 5m, memory: 32Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
