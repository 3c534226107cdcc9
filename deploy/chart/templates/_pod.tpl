{{/* What the agents' pods share with those that clean a node. */}}
{{- define "apivip.pod" -}}
priorityClassName: system-node-critical
hostNetwork: true
# The host's cgroups and files, and the pods' namespaces, are reached through /proc.
hostPID: true
# Cluster DNS needs the apiserver, so seeds are resolved as the host would.
dnsPolicy: Default
enableServiceLinks: false
tolerations:
  - operator: Exists
nodeSelector:
  {{- merge (dict "kubernetes.io/os" "linux") .Values.nodeSelector | toYaml | nindent 2 }}
{{- include "apivip.pullSecrets" . }}
{{- end }}

{{- define "apivip.pullSecrets" }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "apivip.image" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* The container that cleans a node. It mounts nothing, or kubelet would make the directories that it removes. */}}
{{- define "apivip.uninstall" -}}
name: uninstall
{{ include "apivip.image" . }}
args:
  - uninstall
  - --host-root=/proc/1/root
  {{- if .Values.uninstall.force }}
  - --force
  {{- end }}
securityContext:
  privileged: true
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* Prometheus dials a pod's address, which is the node's. */}}
{{- define "apivip.metricsListen" -}}
{{- if not (.Values.podMonitor).enabled }}
{{- .Values.metricsListen }}
{{- else if regexMatch "^(127[.]|localhost:|\\[::1\\])" .Values.metricsListen }}
{{- fail "podMonitor cannot reach a metricsListen on loopback: leave that empty, or use \":7447\"" }}
{{- else }}
{{- .Values.metricsListen | default ":7447" }}
{{- end }}
{{- end }}
