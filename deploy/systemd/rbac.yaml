# Made from deploy/chart by `make manifests`. Do not edit.
---
# Source: apivip/templates/namespace.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: apivip-system
  labels:
    app.kubernetes.io/name: apivip
    pod-security.kubernetes.io/enforce: privileged
---
# Source: apivip/templates/namespace.yaml
# For the agents' records alone, as every node can write there.
apiVersion: v1
kind: Namespace
metadata:
  name: apivip-nodes
  labels:
    app.kubernetes.io/name: apivip

---
# Source: apivip/templates/roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: apivip-systemd-read-nodes
  labels:
    app.kubernetes.io/name: apivip
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
---
# Source: apivip/templates/roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: apivip-systemd-read-requests
  labels:
    app.kubernetes.io/name: apivip
rules:
  # The requests in flight show when a connection is idle. The list names users, so workers may not read it.
  - {nonResourceURLs: [/debug/api_priority_and_fairness/dump_requests], verbs: [get]}
---
# Source: apivip/templates/roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: apivip-systemd-read-nodes
  labels:
    app.kubernetes.io/name: apivip
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: apivip-systemd-read-nodes}
subjects:
  - {kind: Group, apiGroup: rbac.authorization.k8s.io, name: "apivip:control-plane"}
  - {kind: Group, apiGroup: rbac.authorization.k8s.io, name: "system:nodes"}
---
# Source: apivip/templates/roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: apivip-systemd-read-requests
  labels:
    app.kubernetes.io/name: apivip
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: apivip-systemd-read-requests}
subjects:
  - {kind: Group, apiGroup: rbac.authorization.k8s.io, name: "apivip:control-plane"}
---
# Source: apivip/templates/roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: apivip-systemd-read-service
  namespace: default
  labels:
    app.kubernetes.io/name: apivip
rules:
  # The get is the quorum read, without which no connection is ever moved.
  - {apiGroups: [""], resources: [services], resourceNames: [kubernetes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [endpoints], resourceNames: [kubernetes], verbs: [list, watch]}
  # Slices are selected by label, which RBAC cannot express.
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
---
# Source: apivip/templates/roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: apivip-systemd-read-identities
  namespace: kube-system
  labels:
    app.kubernetes.io/name: apivip
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
---
# Source: apivip/templates/roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: apivip-systemd-read-cluster-info
  namespace: kube-public
  labels:
    app.kubernetes.io/name: apivip
rules:
  # It names the address that kube-proxy dials.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-info], verbs: [get]}
---
# Source: apivip/templates/roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: apivip-systemd-read-heartbeats
  namespace: apivip-system
  labels:
    app.kubernetes.io/name: apivip
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
---
# Source: apivip/templates/roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: apivip-systemd-write-heartbeats
  namespace: apivip-system
  labels:
    app.kubernetes.io/name: apivip
rules:
  # A server-side apply is a patch, and the first one is a create too. Nothing is deleted,
  # but OwnerReferencesPermissionEnforcement asks for that right of one who sets an owner.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, patch, delete]}
---
# Source: apivip/templates/roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: apivip-systemd-write-records
  namespace: apivip-nodes
  labels:
    app.kubernetes.io/name: apivip
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [create, patch, delete]}
---
# Source: apivip/templates/roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: apivip-systemd-write-events
  namespace: default
  labels:
    app.kubernetes.io/name: apivip
rules:
  # The list shows whether another agent has written the same.
  - {apiGroups: [""], resources: [events], verbs: [list, create]}

---
# Source: apivip/templates/roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: apivip-systemd-read-service
  namespace: default
  labels:
    app.kubernetes.io/name: apivip
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: apivip-systemd-read-service}
subjects:
  - {kind: Group, apiGroup: rbac.authorization.k8s.io, name: "apivip:control-plane"}
  - {kind: Group, apiGroup: rbac.authorization.k8s.io, name: "system:nodes"}
---
# Source: apivip/templates/roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: apivip-systemd-read-identities
  namespace: kube-system
  labels:
    app.kubernetes.io/name: apivip
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: apivip-systemd-read-identities}
subjects:
  - {kind: Group, apiGroup: rbac.authorization.k8s.io, name: "apivip:control-plane"}
  - {kind: Group, apiGroup: rbac.authorization.k8s.io, name: "system:nodes"}
---
# Source: apivip/templates/roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: apivip-systemd-read-cluster-info
  namespace: kube-public
  labels:
    app.kubernetes.io/name: apivip
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: apivip-systemd-read-cluster-info}
subjects:
  - {kind: Group, apiGroup: rbac.authorization.k8s.io, name: "apivip:control-plane"}
  - {kind: Group, apiGroup: rbac.authorization.k8s.io, name: "system:nodes"}
---
# Source: apivip/templates/roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: apivip-systemd-read-heartbeats
  namespace: apivip-system
  labels:
    app.kubernetes.io/name: apivip
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: apivip-systemd-read-heartbeats}
subjects:
  - {kind: Group, apiGroup: rbac.authorization.k8s.io, name: "apivip:control-plane"}
  - {kind: Group, apiGroup: rbac.authorization.k8s.io, name: "system:nodes"}
---
# Source: apivip/templates/roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: apivip-systemd-write-heartbeats
  namespace: apivip-system
  labels:
    app.kubernetes.io/name: apivip
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: apivip-systemd-write-heartbeats}
subjects:
  - {kind: Group, apiGroup: rbac.authorization.k8s.io, name: "apivip:control-plane"}
---
# Source: apivip/templates/roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: apivip-systemd-write-records
  namespace: apivip-nodes
  labels:
    app.kubernetes.io/name: apivip
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: apivip-systemd-write-records}
subjects:
  - {kind: Group, apiGroup: rbac.authorization.k8s.io, name: "apivip:control-plane"}
  - {kind: Group, apiGroup: rbac.authorization.k8s.io, name: "system:nodes"}
---
# Source: apivip/templates/roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: apivip-systemd-write-events
  namespace: default
  labels:
    app.kubernetes.io/name: apivip
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: apivip-systemd-write-events}
subjects:
  - {kind: Group, apiGroup: rbac.authorization.k8s.io, name: "apivip:control-plane"}
---
# Source: apivip/templates/policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: apivip-systemd-own-heartbeat
  labels:
    app.kubernetes.io/name: apivip
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: apivip-system}
    resourceRules:
      - apiGroups: [coordination.k8s.io]
        apiVersions: ["*"]
        resources: [leases]
        operations: [CREATE, UPDATE, DELETE]
  # Others are left to RBAC: the garbage collector deletes a Lease after its Node.
  matchConditions:
    - name: by-an-agent
      expression: "'apivip:control-plane' in request.userInfo.groups"
  validations:
    - expression: request.userInfo.username == 'apivip:node:' + request.name
      message: an agent may write only its own Lease, so its user must be named apivip:node:NODE
      reason: Forbidden
---
# Source: apivip/templates/policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: apivip-systemd-own-record
  labels:
    app.kubernetes.io/name: apivip
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: apivip-nodes}
    resourceRules:
      - apiGroups: [""]
        apiVersions: ["*"]
        resources: [configmaps]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: by-an-agent
      expression: "'apivip:control-plane' in request.userInfo.groups || \"system:nodes\" in request.userInfo.groups"
  validations:
    - expression: request.userInfo.username.endsWith(':node:' + request.name)
      message: an agent may write only its own record, so its user's name must end in :node:NODE
      reason: Forbidden
    - expression: object == null || !has(object.metadata.finalizers)
      message: a record may have no finalizer, which would hold up the namespace's deletion
      reason: Forbidden
---
# Source: apivip/templates/policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: apivip-systemd-own-heartbeat
  labels:
    app.kubernetes.io/name: apivip
spec:
  policyName: apivip-systemd-own-heartbeat
  validationActions: [Deny]
---
# Source: apivip/templates/policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: apivip-systemd-own-record
  labels:
    app.kubernetes.io/name: apivip
spec:
  policyName: apivip-systemd-own-record
  validationActions: [Deny]
