{{- /* Helm needs a release's own namespace before it can install anything. */}}
{{- if and (include "apivip.forAgents" .) (ne .Release.Namespace "apivip-system") }}
apiVersion: v1
kind: Namespace
metadata:
  name: apivip-system
  labels:
    {{- include "apivip.labels" . | nindent 4 }}
    pod-security.kubernetes.io/enforce: privileged
{{- end }}
{{- if include "apivip.forAgents" . }}
---
# For the agents' records alone, as every node can write there.
apiVersion: v1
kind: Namespace
metadata:
  name: apivip-nodes
  labels:
    {{- include "apivip.labels" . | nindent 4 }}
{{- end }}
