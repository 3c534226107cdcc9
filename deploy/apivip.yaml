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
# Source: apivip/templates/agents.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: apivip-control-plane
  namespace: apivip-system
  labels:
    app.kubernetes.io/name: apivip
---
# Source: apivip/templates/agents.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: apivip-worker
  namespace: apivip-system
  labels:
    app.kubernetes.io/name: apivip
---
# Source: apivip/templates/config.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: apivip
  namespace: apivip-system
  labels:
    app.kubernetes.io/name: apivip
data:
  config.yaml: |
    apiVersion: apivip.io/v1alpha1
    kind: Config
    mode: evict
    seeds: []

---
# Source: apivip/templates/roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: apivip-read-nodes
  labels:
    app.kubernetes.io/name: apivip
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
---
# Source: apivip/templates/roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: apivip-read-requests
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
  name: apivip-read-nodes
  labels:
    app.kubernetes.io/name: apivip
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: apivip-read-nodes}
subjects:
  - {kind: ServiceAccount, namespace: apivip-system, name: apivip-control-plane}
  - {kind: ServiceAccount, namespace: apivip-system, name: apivip-worker}
---
# Source: apivip/templates/roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: apivip-read-requests
  labels:
    app.kubernetes.io/name: apivip
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: apivip-read-requests}
subjects:
  - {kind: ServiceAccount, namespace: apivip-system, name: apivip-control-plane}
---
# Source: apivip/templates/roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: apivip-read-service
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
  name: apivip-read-identities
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
  name: apivip-read-cluster-info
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
  name: apivip-read-heartbeats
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
  name: apivip-write-heartbeats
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
  name: apivip-write-records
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
  name: apivip-write-events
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
  name: apivip-read-service
  namespace: default
  labels:
    app.kubernetes.io/name: apivip
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: apivip-read-service}
subjects:
  - {kind: ServiceAccount, namespace: apivip-system, name: apivip-control-plane}
  - {kind: ServiceAccount, namespace: apivip-system, name: apivip-worker}
---
# Source: apivip/templates/roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: apivip-read-identities
  namespace: kube-system
  labels:
    app.kubernetes.io/name: apivip
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: apivip-read-identities}
subjects:
  - {kind: ServiceAccount, namespace: apivip-system, name: apivip-control-plane}
  - {kind: ServiceAccount, namespace: apivip-system, name: apivip-worker}
---
# Source: apivip/templates/roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: apivip-read-cluster-info
  namespace: kube-public
  labels:
    app.kubernetes.io/name: apivip
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: apivip-read-cluster-info}
subjects:
  - {kind: ServiceAccount, namespace: apivip-system, name: apivip-control-plane}
  - {kind: ServiceAccount, namespace: apivip-system, name: apivip-worker}
---
# Source: apivip/templates/roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: apivip-read-heartbeats
  namespace: apivip-system
  labels:
    app.kubernetes.io/name: apivip
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: apivip-read-heartbeats}
subjects:
  - {kind: ServiceAccount, namespace: apivip-system, name: apivip-control-plane}
  - {kind: ServiceAccount, namespace: apivip-system, name: apivip-worker}
---
# Source: apivip/templates/roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: apivip-write-heartbeats
  namespace: apivip-system
  labels:
    app.kubernetes.io/name: apivip
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: apivip-write-heartbeats}
subjects:
  - {kind: ServiceAccount, namespace: apivip-system, name: apivip-control-plane}
---
# Source: apivip/templates/roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: apivip-write-records
  namespace: apivip-nodes
  labels:
    app.kubernetes.io/name: apivip
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: apivip-write-records}
subjects:
  - {kind: ServiceAccount, namespace: apivip-system, name: apivip-control-plane}
  - {kind: ServiceAccount, namespace: apivip-system, name: apivip-worker}
---
# Source: apivip/templates/roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: apivip-write-events
  namespace: default
  labels:
    app.kubernetes.io/name: apivip
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: apivip-write-events}
subjects:
  - {kind: ServiceAccount, namespace: apivip-system, name: apivip-control-plane}
---
# Source: apivip/templates/agents.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: apivip-control-plane
  namespace: apivip-system
  labels:
    app.kubernetes.io/name: apivip
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: apivip
      app.kubernetes.io/component: control-plane
  # A new agent is ready at once, on the routes of the one before it.
  minReadySeconds: 30
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # A node has one agent at a time. Its VIPs work while it has none.
      maxSurge: 0
      maxUnavailable: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/component: control-plane
        app.kubernetes.io/name: apivip
    spec:
      serviceAccountName: apivip-control-plane
      priorityClassName: "system-node-critical"
      hostNetwork: true
      # The host's cgroups and files, and the pods' namespaces, are reached through /proc.
      hostPID: true
      # Cluster DNS needs the apiserver, so seeds are resolved as the host would.
      dnsPolicy: Default
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: node-role.kubernetes.io/control-plane
                operator: Exists
      containers:
        - name: apivip
          image: "localhost/apivip:0.3.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --config=/etc/apivip/config.yaml
            - --node-name=$(NODE_NAME)
            - --heartbeat
            - --install-restore
            - --host-root=/proc/1/root
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          securityContext:
            privileged: true
          resources:
            requests:
              cpu: 100m
              memory: 64Mi
          terminationMessagePolicy: FallbackToLogsOnError
          startupProbe:
            httpGet: {host: 127.0.0.1, port: 7446, path: /healthz}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: 7446, path: /healthz}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 7446, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            # A subPath would never see an edit.
            - {name: config, mountPath: /etc/apivip, readOnly: true}
            - {name: state, mountPath: /var/lib/apivip}
            # If the agent has to mount bpffs, the host must keep it, or the pins would go with the pod.
            - {name: bpffs, mountPath: /sys/fs/bpf, mountPropagation: Bidirectional}
      volumes:
        - name: config
          configMap: {name: apivip}
        - name: state
          hostPath: {path: /var/lib/apivip, type: DirectoryOrCreate}
        - name: bpffs
          hostPath: {path: /sys/fs/bpf, type: Directory}
---
# Source: apivip/templates/agents.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: apivip-worker
  namespace: apivip-system
  labels:
    app.kubernetes.io/name: apivip
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: apivip
      app.kubernetes.io/component: worker
  # A new agent is ready at once, on the routes of the one before it.
  minReadySeconds: 30
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # A node has one agent at a time. Its VIPs work while it has none.
      maxSurge: 0
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/component: worker
        app.kubernetes.io/name: apivip
    spec:
      serviceAccountName: apivip-worker
      priorityClassName: "system-node-critical"
      hostNetwork: true
      # The host's cgroups and files, and the pods' namespaces, are reached through /proc.
      hostPID: true
      # Cluster DNS needs the apiserver, so seeds are resolved as the host would.
      dnsPolicy: Default
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: node-role.kubernetes.io/control-plane
                operator: DoesNotExist
      containers:
        - name: apivip
          image: "localhost/apivip:0.3.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --config=/etc/apivip/config.yaml
            - --node-name=$(NODE_NAME)
            - --install-restore
            - --host-root=/proc/1/root
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          securityContext:
            privileged: true
          resources:
            requests:
              cpu: 100m
              memory: 64Mi
          terminationMessagePolicy: FallbackToLogsOnError
          startupProbe:
            httpGet: {host: 127.0.0.1, port: 7446, path: /healthz}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: 7446, path: /healthz}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 7446, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            # A subPath would never see an edit.
            - {name: config, mountPath: /etc/apivip, readOnly: true}
            - {name: state, mountPath: /var/lib/apivip}
            # If the agent has to mount bpffs, the host must keep it, or the pins would go with the pod.
            - {name: bpffs, mountPath: /sys/fs/bpf, mountPropagation: Bidirectional}
      volumes:
        - name: config
          configMap: {name: apivip}
        - name: state
          hostPath: {path: /var/lib/apivip, type: DirectoryOrCreate}
        - name: bpffs
          hostPath: {path: /sys/fs/bpf, type: Directory}

---
# Source: apivip/templates/policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: apivip-own-heartbeat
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
      expression: request.userInfo.username == 'system:serviceaccount:apivip-system:apivip-control-plane'
  validations:
    - expression: request.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
      message: an agent may write only its own Lease, which is named after the node in its token
      reason: Forbidden
---
# Source: apivip/templates/policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: apivip-own-record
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
      expression: request.userInfo.username.startsWith('system:serviceaccount:apivip-system:apivip-')
  validations:
    - expression: request.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
      message: an agent may write only its own record, which is named after the node in its token
      reason: Forbidden
    - expression: object == null || !has(object.metadata.finalizers)
      message: a record may have no finalizer, which would hold up the namespace's deletion
      reason: Forbidden
---
# Source: apivip/templates/policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: apivip-own-heartbeat
  labels:
    app.kubernetes.io/name: apivip
spec:
  policyName: apivip-own-heartbeat
  validationActions: [Deny]
---
# Source: apivip/templates/policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: apivip-own-record
  labels:
    app.kubernetes.io/name: apivip
spec:
  policyName: apivip-own-record
  validationActions: [Deny]
