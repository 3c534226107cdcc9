# Every node watches every apiserver, so what many would say at once is one alert
# with a count. `cluster` is kept for a Prometheus that holds several.
groups:
  - name: apivip
    rules:
      - alert: ApivipNotScraped
        expr: absent(up{job="apivip"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Prometheus knows of no apivip agent, so no other alert can fire.
          remedy: Scrape the agents' metrics port as the job "apivip".
          runbook: docs/monitoring.md#scraping

      # With no agent, no connection is moved.
      - alert: ApivipAgentDown
        expr: up{job="apivip"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.instance }} does not answer. If it is down, nothing updates that node's backends or moves its connections.
          remedy: Read the agent's log, and run `apivip doctor` on the node. If the agent is healthy, open its metrics port to Prometheus.
          runbook: docs/troubleshooting.md#the-doctors-codes

      - alert: ApivipNotReady
        expr: apivip_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Dials to a VIP on {{ $labels.instance }} are not steered to an apiserver.
          remedy: Run `apivip status` on the node for the cause, and `apivip doctor` for the remedy.
          runbook: docs/troubleshooting.md#the-doctors-codes

      - alert: ApivipWarning
        expr: count by (cluster, code) (apivip_warning)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: apivip warns of {{ $labels.code }} on {{ $value }} node(s).
          remedy: On one of them, `apivip status` gives the cause and its remedy.
          runbook: docs/troubleshooting.md

      - alert: ApivipNoActiveBackend
        expr: count by (cluster) (sum by (cluster, instance) (apivip_backend_state{state="active"}) == 0)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No apiserver is active for {{ $value }} node(s).
          remedy: If all nodes are affected, check etcd's quorum and look for drained Nodes. Otherwise run `apivip doctor` on an affected node.
          runbook: docs/troubleshooting.md#the-doctors-codes

      # On dual stack a machine has an address in each family, and one of them may never serve.
      - alert: ApivipOneBackendLeft
        expr: |-
          max by (cluster) (sum by (cluster, instance, family) (
            label_replace(apivip_backend_state{state="active"}, "family", "IPv6", "backend", "[[].*")
          )) == 1
            and on (cluster) (
              apivip_backend_state{state="down"} == 1
                and on (cluster, backend) max_over_time(apivip_backend_state{state="active"}[1d]) == 1
            )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Only one apiserver is active, and there is none to fail over to.
          remedy: Bring back the apiservers that `apivip status` shows as down.
          runbook: docs/troubleshooting.md#the-doctors-codes

      # A machine that is gone for good stays known for a day, so this is only a note.
      - alert: ApivipBackendDown
        expr: |-
          count by (cluster, backend) (apivip_backend_state{state="down"} == 1)
            and on (cluster, backend) max_over_time(apivip_backend_state{state="active"}[1d]) == 1
            unless on (cluster, backend) apivip_backend_state{state="active"} == 1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: The apiserver {{ $labels.backend }} is down for {{ $value }} node(s), and active for none.
          remedy: The reason is in `apivip status`. If the machine is gone for good, wait a day or run `apivip forget`.
          runbook: docs/troubleshooting.md

      - alert: ApivipBackendCutOff
        expr: |-
          count by (cluster, backend) (apivip_backend_state{state="down"} == 1)
            and on (cluster, backend) apivip_backend_state{state="active"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The apiserver {{ $labels.backend }} is down for {{ $value }} node(s), and active for others.
          remedy: Look at the routes and firewalls between them. On such a node, `apivip doctor` tries each backend.
          runbook: docs/troubleshooting.md#the-doctors-codes

      - alert: ApivipBackendsFlapping
        expr: count by (cluster) (increase(apivip_backend_changes_total{state="down"}[30m]) > 10)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Backends went down more than ten times in half an hour, for {{ $value }} node(s).
          remedy: The agent's log has the reason for each change. Look for packet loss, a slow etcd or an apiserver that restarts.
          runbook: docs/troubleshooting.md

      - alert: ApivipDrainForgotten
        expr: count by (cluster, backend) (apivip_backend_state{state="draining"} == 1)
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: The apiserver {{ $labels.backend }} has been drained for two hours, and is still there.
          remedy: Finish its removal, or run `apivip undrain`.
          runbook: docs/troubleshooting.md

      - alert: ApivipExtraVIPDown
        expr: count by (cluster, vip) (sum by (cluster, instance, vip) (apivip_extra_backend_state{state="active"}) == 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The extra VIP {{ $labels.vip }} has no active backend on {{ $value }} node(s).
          remedy: Run `apivip status` to see why each backend is down. Check the program behind that port or Service.
          runbook: docs/troubleshooting.md#the-doctors-codes

      - alert: ApivipBypassed
        expr: count by (cluster, command) (apivip_bypassing_connections > 0)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: On {{ $value }} node(s), {{ $labels.command }} is connected straight to one apiserver, and will not fail over.
          remedy: Run `apivip kubeconfig` on its kubeconfig, and restart it. For kube-proxy, set seeds first, then point its ConfigMap at the VIP.
          runbook: docs/kubelet.md

      - alert: ApivipDialsFailing
        expr: |-
          count by (cluster) (
            sum by (cluster, instance) (rate(apivip_steered_dials_total{result=~"refused|unanswered"}[5m]))
              / sum by (cluster, instance) (rate(apivip_steered_dials_total[5m])) > 0.25
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: More than a quarter of the dials through a VIP fail, on {{ $value }} node(s).
          remedy: If the backends are active, look for a firewall or network policy that blocks the apiservers' real addresses.
          runbook: docs/troubleshooting.md

      - alert: ApivipSocketsNotMoved
        expr: sum by (cluster, instance, method) (increase(apivip_evicted_sockets_total{method=~"survived|skipped_mptcp"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: An eviction on {{ $labels.instance }} left sockets on a bad backend ({{ $labels.method }}).
          remedy: Restart the stuck processes. `apivip status` lists the processes of each eviction.
          runbook: docs/troubleshooting.md
