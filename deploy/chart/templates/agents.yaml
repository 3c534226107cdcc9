{{- if eq .Values.variant "daemonset" }}
{{- range $component := list "control-plane" "worker" }}
{{- $heartbeat := eq $component "control-plane" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: apivip-{{ $component }}
  namespace: apivip-system
  labels:
    {{- include "apivip.labels" $ | nindent 4 }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: apivip-{{ $component }}
  namespace: apivip-system
  labels:
    {{- include "apivip.labels" $ | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "apivip.labels" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $component }}
  # A new agent is ready at once, on the routes of the one before it.
  minReadySeconds: 30
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # A node has one agent at a time. Its VIPs work while it has none.
      maxSurge: 0
      maxUnavailable: {{ $heartbeat | ternary 1 $.Values.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- merge (include "apivip.labels" $ | fromYaml) (dict "app.kubernetes.io/component" $component) ($.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with $.Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: apivip-{{ $component }}
      {{- include "apivip.pod" $ | nindent 6 }}
      tolerations:
        {{- dig "tolerations" (list (dict "operator" "Exists")) $.Values.AsMap | toYaml | nindent 8 }}
      affinity:
        {{- $role := dict "key" "node-role.kubernetes.io/control-plane" "operator" ($heartbeat | ternary "Exists" "DoesNotExist") }}
        {{- include "apivip.affinity" (dict "affinity" $.Values.affinity "requirement" $role) | nindent 8 }}
      containers:
        - name: apivip
          {{- include "apivip.image" $ | nindent 10 }}
          args:
            - run
            - --config=/etc/apivip/config.yaml
            - --node-name=$(NODE_NAME)
            {{- if $heartbeat }}
            - --heartbeat
            {{- if ne ($.Values.etcdLayout | default "auto") "auto" }}
            - --etcd-layout={{ $.Values.etcdLayout }}
            {{- end }}
            {{- end }}
            {{- if $.Values.installRestore }}
            - --install-restore
            {{- end }}
            - --host-root=/proc/1/root
            {{- with include "apivip.metricsListen" $ }}
            - {{ print "--metrics-listen=" . | quote }}
            {{- end }}
            {{- range $.Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          {{- with include "apivip.metricsListen" $ }}
          ports:
            - {name: metrics, containerPort: {{ splitList ":" . | last }}}
          {{- end }}
          securityContext:
            privileged: true
          resources:
            {{- toYaml $.Values.resources | nindent 12 }}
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
{{- end }}
{{- end }}
