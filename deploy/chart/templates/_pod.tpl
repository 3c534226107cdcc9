{{/* What the agents' pods share with those that clean a node. */}}
{{- define "apivip.pod" -}}
{{- /* `helm upgrade --reuse-values` brings no default for a value that is new. */ -}}
priorityClassName: {{ dig "priorityClassName" "system-node-critical" .Values.AsMap | quote }}
hostNetwork: true
# The host's cgroups and files, and the pods' namespaces, are reached through /proc.
hostPID: true
# Cluster DNS needs the apiserver, so seeds are resolved as the host would.
dnsPolicy: Default
enableServiceLinks: false
nodeSelector:
  {{- merge (dict "kubernetes.io/os" "linux") .Values.nodeSelector | toYaml | nindent 2 }}
{{- include "apivip.pullSecrets" . }}
{{- end }}

{{/* A node must be cleaned whatever taints it has got since. */}}
{{- define "apivip.cleanerPod" -}}
{{ include "apivip.pod" . }}
tolerations:
  - operator: Exists
{{- end }}

{{/* The user's affinity, with a requirement added to each of its alternatives for nodes. */}}
{{- define "apivip.affinity" -}}
{{- $affinity := deepCopy (.affinity | default dict) }}
{{- $key := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $terms := dig "nodeAffinity" $key "nodeSelectorTerms" list $affinity | default (list dict) }}
{{- range $terms }}
{{- $_ := set . "matchExpressions" (append (.matchExpressions | default list) $.requirement) }}
{{- end }}
{{- mergeOverwrite $affinity (dict "nodeAffinity" (dict $key (dict "nodeSelectorTerms" $terms))) | toYaml }}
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
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}{{ with .Values.image.digest }}@{{ . }}{{ end }}"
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
