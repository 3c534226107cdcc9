{{- if and (.Values.podMonitor).enabled (eq .Values.variant "daemonset") }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: apivip
  namespace: apivip-system
  labels:
    {{- merge (include "apivip.labels" . | fromYaml) (.Values.podMonitor.labels | default dict) | toYaml | nindent 4 }}
spec:
  # The alerts and the dashboard know the job as "apivip".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "apivip.labels" . | nindent 6 }}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [control-plane, worker]}
  podMetricsEndpoints:
    - port: metrics
      {{- with .Values.podMonitor.interval }}
      interval: {{ . }}
      {{- end }}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
{{- end }}
{{- if and (.Values.prometheusRule).enabled (include "apivip.forAgents" .) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "apivip.name" . }}
  namespace: apivip-system
  labels:
    {{- merge (include "apivip.labels" . | fromYaml) (.Values.prometheusRule.labels | default dict) | toYaml | nindent 4 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
