{{/* The two ways to run agents have their own roles, so that a cluster can have both. */}}
{{- define "apivip.name" -}}
{{ eq .Values.variant "systemd" | ternary "apivip-systemd" "apivip" }}
{{- end }}

{{- define "apivip.labels" -}}
app.kubernetes.io/name: apivip
{{- end }}

{{/* The RBAC subjects. */}}
{{- define "apivip.workers" -}}
{{- if eq .Values.variant "systemd" -}}
{kind: Group, apiGroup: rbac.authorization.k8s.io, name: {{ quote .Values.systemd.workerGroup }}}
{{- else -}}
{kind: ServiceAccount, namespace: apivip-system, name: apivip-worker}
{{- end }}
{{- end }}

{{- define "apivip.writers" -}}
{{- if eq .Values.variant "systemd" -}}
{kind: Group, apiGroup: rbac.authorization.k8s.io, name: "apivip:control-plane"}
{{- else -}}
{kind: ServiceAccount, namespace: apivip-system, name: apivip-control-plane}
{{- end }}
{{- end }}

{{/* The same subjects, as CEL tests of a request. */}}
{{- define "apivip.isWorker" -}}
{{- if eq .Values.variant "systemd" -}}
{{ toJson .Values.systemd.workerGroup }} in request.userInfo.groups
{{- else -}}
request.userInfo.username == 'system:serviceaccount:apivip-system:apivip-worker'
{{- end }}
{{- end }}

{{- define "apivip.isWriter" -}}
{{- if eq .Values.variant "systemd" -}}
'apivip:control-plane' in request.userInfo.groups
{{- else -}}
request.userInfo.username == 'system:serviceaccount:apivip-system:apivip-control-plane'
{{- end }}
{{- end }}

{{/* Not empty if this variant is for agents, in pods or not. */}}
{{- define "apivip.forAgents" -}}
{{ if has .Values.variant (list "daemonset" "systemd") }}true{{ end }}
{{- end }}
