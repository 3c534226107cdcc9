{{- if eq .Values.variant "daemonset" }}
{{- $layouts := dict
  "kubeadm" (dict "dir" "/etc/kubernetes/pki/etcd" "files" (list "ca.crt" "healthcheck-client.crt" "healthcheck-client.key"))
  "k3s" (dict "dir" "/var/lib/rancher/k3s/server/tls/etcd" "files" (list "server-ca.crt" "client.crt" "client.key"))
  "rke2" (dict "dir" "/var/lib/rancher/rke2/server/tls/etcd" "files" (list "server-ca.crt" "client.crt" "client.key"))
  "none" dict
}}
{{- range $component := list "control-plane" "worker" }}
{{- $heartbeat := eq $component "control-plane" }}
{{- $etcd := get $layouts ($heartbeat | ternary $.Values.etcdLayout "none") }}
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
        {{- include "apivip.labels" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $component }}
    spec:
      serviceAccountName: apivip-{{ $component }}
      {{- include "apivip.pod" $ | nindent 6 }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: node-role.kubernetes.io/control-plane
                    operator: {{ $heartbeat | ternary "Exists" "DoesNotExist" }}
      containers:
        - name: apivip
          {{- include "apivip.image" $ | nindent 10 }}
          args:
            - run
            - --config=/etc/apivip/config.yaml
            - --node-name=$(NODE_NAME)
            {{- if $heartbeat }}
            - --heartbeat
            {{- end }}
            {{- if $.Values.installRestore }}
            - --install-restore
            {{- end }}
            - --host-root=/proc/1/root
            {{- with include "apivip.metricsListen" $ }}
            - {{ print "--metrics-listen=" . | quote }}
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
            {{- range $etcd.files }}
            - {name: etcd-{{ replace "." "-" . }}, mountPath: {{ $etcd.dir }}/{{ . }}, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: apivip}
        - name: state
          hostPath: {path: /var/lib/apivip, type: DirectoryOrCreate}
        - name: bpffs
          hostPath: {path: /sys/fs/bpf, type: Directory}
        {{- if $etcd }}
        # Single files, as the CA's key lies beside them. With any other type, a
        # missing one would be made on the host, where the installer would trip over it.
        {{- end }}
        {{- range $etcd.files }}
        - name: etcd-{{ replace "." "-" . }}
          hostPath: {path: {{ $etcd.dir }}/{{ . }}, type: File}
        {{- end }}
{{- end }}
{{- end }}
