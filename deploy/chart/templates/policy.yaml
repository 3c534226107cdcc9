{{- $served := .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy" }}
{{- $wanted := or (eq .Values.admissionPolicy "always") (and (eq .Values.admissionPolicy "auto") $served) }}
{{- if and $wanted (include "apivip.forAgents" .) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "apivip.name" . }}-own-heartbeat
  labels:
    {{- include "apivip.labels" . | nindent 4 }}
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
  {{- if eq .Values.variant "systemd" }}
      expression: "'apivip:control-plane' in request.userInfo.groups"
  validations:
    - expression: request.userInfo.username == 'apivip:node:' + request.name
      message: an agent may write only its own Lease, so its user must be named apivip:node:NODE
  {{- else }}
      expression: request.userInfo.username == 'system:serviceaccount:apivip-system:apivip-control-plane'
  validations:
    - expression: request.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
      message: an agent may write only its own Lease, which is named after the node in its token
  {{- end }}
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "apivip.name" . }}-own-heartbeat
  labels:
    {{- include "apivip.labels" . | nindent 4 }}
spec:
  policyName: {{ include "apivip.name" . }}-own-heartbeat
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "apivip.name" . }}-own-record
  labels:
    {{- include "apivip.labels" . | nindent 4 }}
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
  {{- if eq .Values.variant "systemd" }}
      expression: {{ printf "'apivip:control-plane' in request.userInfo.groups || %s in request.userInfo.groups" (toJson .Values.systemd.workerGroup) | quote }}
  validations:
    - expression: request.userInfo.username.endsWith(':node:' + request.name)
      message: an agent may write only its own record, so its user's name must end in :node:NODE
  {{- else }}
      expression: request.userInfo.username.startsWith('system:serviceaccount:apivip-system:apivip-')
  validations:
    - expression: request.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
      message: an agent may write only its own record, which is named after the node in its token
  {{- end }}
      reason: Forbidden
    - expression: object == null || !has(object.metadata.finalizers)
      message: a record may have no finalizer, which would hold up the namespace's deletion
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "apivip.name" . }}-own-record
  labels:
    {{- include "apivip.labels" . | nindent 4 }}
spec:
  policyName: {{ include "apivip.name" . }}-own-record
  validationActions: [Deny]
{{- end }}
