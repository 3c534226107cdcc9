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
          description: &ApivipNotScraped Scrape the agents' metrics port as the job "apivip".
          remedy: *ApivipNotScraped
          runbook: docs/monitoring.md#scraping
          runbook_url: https://github.com/apivip/apivip/blob/main/docs/monitoring.md#scraping

      # With no agent, no connection is moved.
      - alert: ApivipAgentDown
        expr: up{job="apivip"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.instance }} does not answer. If it is down, nothing updates that node's backends or moves its connections.
          description: &ApivipAgentDown Read the agent's log, and run `apivip doctor` on the node. If the agent is healthy, open its metrics port to Prometheus.
          remedy: *ApivipAgentDown
          runbook: docs/troubleshooting.md#the-doctors-codes
          runbook_url: https://github.com/apivip/apivip/blob/main/docs/troubleshooting.md#the-doctors-codes

      - alert: ApivipNotReady
        expr: apivip_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Dials to a VIP on {{ $labels.instance }} are not steered to an apiserver.
          description: &ApivipNotReady Run `apivip status` on the node for the cause, and `apivip doctor` for the remedy.
          remedy: *ApivipNotReady
          runbook: docs/troubleshooting.md#the-doctors-codes
          runbook_url: https://github.com/apivip/apivip/blob/main/docs/troubleshooting.md#the-doctors-codes

      - alert: ApivipWarning
        expr: count by (cluster, code) (apivip_warning)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: apivip warns of {{ $labels.code }} on {{ $value }} node(s).
          description: &ApivipWarning On one of them, `apivip status` gives the cause and its remedy.
          remedy: *ApivipWarning
          runbook: docs/troubleshooting.md
          runbook_url: https://github.com/apivip/apivip/blob/main/docs/troubleshooting.md

      - alert: ApivipNoActiveBackend
        expr: count by (cluster) (sum by (cluster, instance) (apivip_backend_state{state="active"}) == 0)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No apiserver is active for {{ $value }} node(s).
          description: &ApivipNoActiveBackend If all nodes are affected, check etcd's quorum and look for drained Nodes. Otherwise run `apivip doctor` on an affected node.
          remedy: *ApivipNoActiveBackend
          runbook: docs/troubleshooting.md#the-doctors-codes
          runbook_url: https://github.com/apivip/apivip/blob/main/docs/troubleshooting.md#the-doctors-codes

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
          description: &ApivipOneBackendLeft Bring back the apiservers that `apivip status` shows as down.
          remedy: *ApivipOneBackendLeft
          runbook: docs/troubleshooting.md#the-doctors-codes
          runbook_url: https://github.com/apivip/apivip/blob/main/docs/troubleshooting.md#the-doctors-codes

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
          description: &ApivipBackendDown The reason is in `apivip status`. If the machine is gone for good, wait a day or run `apivip forget`.
          remedy: *ApivipBackendDown
          runbook: docs/troubleshooting.md
          runbook_url: https://github.com/apivip/apivip/blob/main/docs/troubleshooting.md

      - alert: ApivipBackendCutOff
        expr: |-
          count by (cluster, backend) (apivip_backend_state{state="down"} == 1)
            and on (cluster, backend) apivip_backend_state{state="active"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The apiserver {{ $labels.backend }} is down for {{ $value }} node(s), and active for others.
          description: &ApivipBackendCutOff Look at the routes and firewalls between them. On such a node, `apivip doctor` tries each backend.
          remedy: *ApivipBackendCutOff
          runbook: docs/troubleshooting.md#the-doctors-codes
          runbook_url: https://github.com/apivip/apivip/blob/main/docs/troubleshooting.md#the-doctors-codes

      - alert: ApivipBackendsFlapping
        expr: count by (cluster) (increase(apivip_backend_changes_total{state="down"}[30m]) > 10)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Backends went down more than ten times in half an hour, for {{ $value }} node(s).
          description: &ApivipBackendsFlapping The agent's log has the reason for each change. Look for packet loss, a slow etcd or an apiserver that restarts.
          remedy: *ApivipBackendsFlapping
          runbook: docs/troubleshooting.md
          runbook_url: https://github.com/apivip/apivip/blob/main/docs/troubleshooting.md

      # An upgrade or a defragmentation takes less time than this.
      - alert: ApivipEtcdFailedOver
        expr: time() - (apivip_etcd_failover_start_time_seconds > 0) > 300
        labels: {severity: warning}
        annotations:
          summary: The apiserver on {{ $labels.instance }} has been serving through {{ $labels.through }}'s etcd member for {{ $value | humanizeDuration }}.
          description: &ApivipEtcdFailedOver Run `apivip status` there. Repair or replace that machine's etcd member, unless the apiserver is already going back to it.
          remedy: *ApivipEtcdFailedOver
          runbook: docs/etcd.md
          runbook_url: https://github.com/apivip/apivip/blob/main/docs/etcd.md

      - alert: ApivipDrainForgotten
        expr: count by (cluster, backend) (apivip_backend_state{state="draining"} == 1)
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: The apiserver {{ $labels.backend }} has been drained for two hours, and is still there.
          description: &ApivipDrainForgotten Finish its removal, or run `apivip undrain`.
          remedy: *ApivipDrainForgotten
          runbook: docs/troubleshooting.md
          runbook_url: https://github.com/apivip/apivip/blob/main/docs/troubleshooting.md

      - alert: ApivipExtraVIPDown
        expr: count by (cluster, vip) (sum by (cluster, instance, vip) (apivip_extra_backend_state{state="active"}) == 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The extra VIP {{ $labels.vip }} has no active backend on {{ $value }} node(s).
          description: &ApivipExtraVIPDown Run `apivip status` to see why each backend is down. Check the program behind that port or Service.
          remedy: *ApivipExtraVIPDown
          runbook: docs/troubleshooting.md#the-doctors-codes
          runbook_url: https://github.com/apivip/apivip/blob/main/docs/troubleshooting.md#the-doctors-codes

      - alert: ApivipBypassed
        expr: count by (cluster, command) (sum by (cluster, instance, command) (apivip_bypassing_connections) > 0)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: On {{ $value }} node(s), {{ $labels.command }} has a connection to the apiserver that will not fail over.
          description: &ApivipBypassed On one of them, `apivip status` has the reason and the remedy, under NOT PROTECTED.
          remedy: *ApivipBypassed
          runbook: docs/kubelet.md
          runbook_url: https://github.com/apivip/apivip/blob/main/docs/kubelet.md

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
          description: &ApivipDialsFailing If the backends are active, look for a firewall or network policy that blocks the apiservers' real addresses.
          remedy: *ApivipDialsFailing
          runbook: docs/troubleshooting.md
          runbook_url: https://github.com/apivip/apivip/blob/main/docs/troubleshooting.md

      - alert: ApivipSocketsNotMoved
        expr: sum by (cluster, instance, method) (increase(apivip_evicted_sockets_total{method=~"survived|skipped_mptcp"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: An eviction on {{ $labels.instance }} left sockets on a bad backend ({{ $labels.method }}).
          description: &ApivipSocketsNotMoved Restart the stuck processes. `apivip status` lists the processes of each eviction.
          remedy: *ApivipSocketsNotMoved
          runbook: docs/troubleshooting.md
          runbook_url: https://github.com/apivip/apivip/blob/main/docs/troubleshooting.md
