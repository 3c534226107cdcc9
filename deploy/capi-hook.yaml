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

---
# Source: apivip/templates/policy-machines.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: apivip-capi-hook
  labels:
    app.kubernetes.io/name: apivip-capi-hook
spec:
  failurePolicy: Fail
  # RBAC cannot limit a patch to some fields.
  matchConstraints:
    resourceRules:
      - apiGroups: [cluster.x-k8s.io]
        apiVersions: ["*"]
        resources: [machines]
        operations: [UPDATE]
  matchConditions:
    - name: by-the-hook
      expression: request.userInfo.username == 'system:serviceaccount:apivip-capi:apivip-capi-hook'
  variables:
    - {name: hook, expression: "'pre-drain.delete.hook.machine.cluster.x-k8s.io/apivip'"}
    - {name: drain, expression: "'node.cluster.x-k8s.io/apivip-drain'"}
    - {name: meta, expression: dyn(object.metadata)}
    - {name: old, expression: dyn(oldObject.metadata)}
  validations:
    - expression: >-
        object.?spec == oldObject.?spec &&
        variables.meta.?labels == variables.old.?labels &&
        variables.meta.?finalizers == variables.old.?finalizers &&
        variables.meta.?ownerReferences == variables.old.?ownerReferences &&
        [variables.meta, variables.old].all(either, either.?annotations.orValue({}).all(key,
          key in [variables.hook, variables.drain] || variables.meta.?annotations[?key] == variables.old.?annotations[?key]))
      message: apivip's hook may change only its own annotations on a Machine
      reason: Forbidden
    - expression: >-
        has(variables.old.deletionTimestamp) ||
        variables.meta.?annotations[?variables.drain] == variables.old.?annotations[?variables.drain]
      message: apivip's hook may drain only a Machine that is being deleted
      reason: Forbidden

---
# Source: apivip/templates/policy-machines.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: apivip-capi-hook
  labels:
    app.kubernetes.io/name: apivip-capi-hook
spec:
  policyName: apivip-capi-hook
  validationActions: [Deny]
