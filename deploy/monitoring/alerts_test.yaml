# promtool test rules alerts_test.yaml
#
# A value stands for a minute. Each alert is seen to keep quiet, and to fire.
rule_files: [../chart/files/alerts.yaml]

tests:
  - name: ApivipNotScraped
    interval: 1m
    input_series:
      - {series: 'up{job="apivip", instance="a"}', values: 1x9 stale}
      - {series: 'up{job="other", instance="a"}', values: 1x40}
    alert_rule_test:
      - {alertname: ApivipNotScraped, eval_time: 9m}
      - {alertname: ApivipNotScraped, eval_time: 24m}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="ApivipNotScraped", alertstate="firing"})
        eval_time: 26m
        exp_samples: [{labels: '{job="apivip", severity="warning"}', value: 1}]

  - name: ApivipAgentDown
    interval: 1m
    input_series:
      - {series: 'up{job="apivip", instance="a"}', values: 0x10}
      - {series: 'up{job="apivip", instance="restarts"}', values: 1 0 0 1x7}
      - {series: 'up{job="other", instance="a"}', values: 0x10}
    alert_rule_test:
      - {alertname: ApivipAgentDown, eval_time: 4m}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="ApivipAgentDown", alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{job="apivip", instance="a", severity="warning"}', value: 1}]

  - name: ApivipNotReady
    interval: 1m
    input_series:
      - {series: 'apivip_ready{instance="a"}', values: 0x10}
      - {series: 'apivip_ready{instance="b"}', values: 1x10}
    alert_rule_test:
      - {alertname: ApivipNotReady, eval_time: 4m}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="ApivipNotReady", alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{instance="a", severity="warning"}', value: 1}]

  - name: ApivipWarning
    interval: 1m
    input_series:
      - {series: 'apivip_warning{instance="a", code="config-rejected"}', values: 1x20}
      - {series: 'apivip_warning{instance="b", code="config-rejected"}', values: 1x20}
      - {series: 'apivip_warning{instance="a", code="seed-unresolved"}', values: 1x5 stale}
    alert_rule_test:
      - {alertname: ApivipWarning, eval_time: 14m}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="ApivipWarning", alertstate="firing"})
        eval_time: 16m
        exp_samples: [{labels: '{code="config-rejected", severity="warning"}', value: 1}]

  - name: ApivipNoActiveBackend
    interval: 1m
    input_series:
      - {series: 'apivip_backend_state{instance="a", backend="x", state="active"}', values: 0x20}
      - {series: 'apivip_backend_state{instance="a", backend="y", state="active"}', values: 1x9 0x10}
      - {series: 'apivip_backend_state{instance="b", backend="x", state="active"}', values: 1x20}
    alert_rule_test:
      - {alertname: ApivipNoActiveBackend, eval_time: 9m}
      - {alertname: ApivipNoActiveBackend, eval_time: 11m}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="ApivipNoActiveBackend", alertstate="firing"})
        eval_time: 13m
        exp_samples: [{labels: '{severity="critical"}', value: 1}]

  - name: ApivipOneBackendLeft
    interval: 1m
    input_series:
      - {series: 'apivip_backend_state{instance="a", backend="x", state="active"}', values: 1x60}
      - {series: 'apivip_backend_state{instance="a", backend="x", state="down"}', values: 0x60}
      - {series: 'apivip_backend_state{instance="a", backend="y", state="active"}', values: 0x19 1x19 0x20}
      - {series: 'apivip_backend_state{instance="a", backend="y", state="down"}', values: 0x39 1x20}
      - {series: 'apivip_backend_state{instance="a", backend="z", state="down"}', values: 0x19 1x40}
    alert_rule_test:
      - {alertname: ApivipOneBackendLeft, eval_time: 19m}
      - {alertname: ApivipOneBackendLeft, eval_time: 39m}
      - {alertname: ApivipOneBackendLeft, eval_time: 49m}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="ApivipOneBackendLeft", alertstate="firing"})
        eval_time: 51m
        exp_samples: [{labels: '{severity="warning"}', value: 1}]

  - name: ApivipBackendDown
    interval: 1m
    input_series:
      - {series: 'apivip_backend_state{instance="a", backend="x", state="down"}', values: 1x40}
      - {series: 'apivip_backend_state{instance="b", backend="x", state="down"}', values: 0x19 1x20}
      - {series: 'apivip_backend_state{instance="b", backend="x", state="active"}', values: 1x19 0x20}
      - {series: 'apivip_backend_state{instance="a", backend="y", state="down"}', values: 0x40}
    alert_rule_test:
      - {alertname: ApivipBackendDown, eval_time: 19m}
      - {alertname: ApivipBackendDown, eval_time: 34m}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="ApivipBackendDown", alertstate="firing"})
        eval_time: 36m
        exp_samples: [{labels: '{backend="x", severity="info"}', value: 1}]

  - name: on dual stack, one of two machines fails
    interval: 1m
    input_series:
      - {series: 'apivip_backend_state{instance="a", backend="192.0.2.11:6443", state="active"}', values: 1x40}
      - {series: 'apivip_backend_state{instance="a", backend="[2001:db8::11]:6443", state="active"}', values: 1x40}
      - {series: 'apivip_backend_state{instance="a", backend="192.0.2.12:6443", state="active"}', values: 1x19 0x20}
      - {series: 'apivip_backend_state{instance="a", backend="192.0.2.12:6443", state="down"}', values: 0x19 1x20}
      - {series: 'apivip_backend_state{instance="a", backend="[2001:db8::12]:6443", state="active"}', values: 1x19 0x20}
      - {series: 'apivip_backend_state{instance="a", backend="[2001:db8::12]:6443", state="down"}', values: 0x19 1x20}
    alert_rule_test:
      - {alertname: ApivipOneBackendLeft, eval_time: 29m}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="ApivipOneBackendLeft", alertstate="firing"})
        eval_time: 31m
        exp_samples: [{labels: '{severity="warning"}', value: 1}]

  - name: on dual stack, an address that never served
    interval: 1m
    input_series:
      - {series: 'apivip_backend_state{instance="a", backend="192.0.2.11:6443", state="active"}', values: 1x40}
      - {series: 'apivip_backend_state{instance="a", backend="[2001:db8::11]:6443", state="active"}', values: 0x40}
      - {series: 'apivip_backend_state{instance="a", backend="[2001:db8::11]:6443", state="down"}', values: 1x40}
    alert_rule_test:
      - {alertname: ApivipOneBackendLeft, eval_time: 40m}
      - {alertname: ApivipBackendDown, eval_time: 40m}

  - name: ApivipBackendCutOff
    interval: 1m
    input_series:
      - {series: 'apivip_backend_state{instance="a", backend="x", state="down"}', values: 1x40}
      - {series: 'apivip_backend_state{instance="b", backend="x", state="active"}', values: 0x19 1x20}
      - {series: 'apivip_backend_state{instance="a", backend="y", state="down"}', values: 0x40}
      - {series: 'apivip_backend_state{instance="b", backend="y", state="active"}', values: 1x40}
    alert_rule_test:
      - {alertname: ApivipBackendCutOff, eval_time: 19m}
      - {alertname: ApivipBackendCutOff, eval_time: 29m}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="ApivipBackendCutOff", alertstate="firing"})
        eval_time: 31m
        exp_samples: [{labels: '{backend="x", severity="warning"}', value: 1}]

  - name: ApivipBackendsFlapping
    interval: 1m
    input_series:
      - {series: 'apivip_backend_changes_total{instance="a", state="down"}', values: 0 1 2 3x40 3+1x30}
      - {series: 'apivip_backend_changes_total{instance="a", state="active"}', values: 0+1x70}
    alert_rule_test:
      - {alertname: ApivipBackendsFlapping, eval_time: 20m}
      - {alertname: ApivipBackendsFlapping, eval_time: 50m}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="ApivipBackendsFlapping", alertstate="firing"})
        eval_time: 65m
        exp_samples: [{labels: '{severity="warning"}', value: 1}]

  - name: ApivipDrainForgotten
    interval: 1m
    input_series:
      - {series: 'apivip_backend_state{instance="a", backend="x", state="draining"}', values: 1x130}
      - {series: 'apivip_backend_state{instance="a", backend="y", state="draining"}', values: 1x30 0x100}
    alert_rule_test:
      - {alertname: ApivipDrainForgotten, eval_time: 119m}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="ApivipDrainForgotten", alertstate="firing"})
        eval_time: 121m
        exp_samples: [{labels: '{backend="x", severity="warning"}', value: 1}]

  - name: ApivipExtraVIPDown
    interval: 1m
    input_series:
      - {series: 'apivip_extra_backend_state{instance="a", vip="v", backend="x", state="active"}', values: 0x20}
      - {series: 'apivip_extra_backend_state{instance="a", vip="v", backend="y", state="active"}', values: 1x9 0x10}
      - {series: 'apivip_extra_backend_state{instance="a", vip="w", backend="x", state="active"}', values: 1x20}
    alert_rule_test:
      - {alertname: ApivipExtraVIPDown, eval_time: 9m}
      - {alertname: ApivipExtraVIPDown, eval_time: 14m}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="ApivipExtraVIPDown", alertstate="firing"})
        eval_time: 16m
        exp_samples: [{labels: '{vip="v", severity="warning"}', value: 1}]

  - name: ApivipBypassed
    interval: 1m
    input_series:
      - {series: 'apivip_bypassing_connections{instance="a", command="kubelet"}', values: 1x40}
      - {series: 'apivip_bypassing_connections{instance="b", command="kubelet", reason="direct"}', values: 2x40}
      - {series: 'apivip_bypassing_connections{instance="b", command="kubelet", reason="early"}', values: 1x40}
      - {series: 'apivip_left_alone_connections{instance="b", command="k3s-agent", reason="proxy"}', values: 3x40}
      - {series: 'apivip_bypassing_connections{instance="a", command="kubectl"}', values: 1x5 stale}
    alert_rule_test:
      - {alertname: ApivipBypassed, eval_time: 29m}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="ApivipBypassed", alertstate="firing"})
        eval_time: 31m
        exp_samples: [{labels: '{command="kubelet", severity="warning"}', value: 1}]

  - name: ApivipEtcdFailedOver
    interval: 1m
    input_series:
      - {series: 'apivip_etcd_failover_start_time_seconds{instance="a", through="cp-b"}', values: 0 60x20}
      - {series: 'apivip_etcd_failover_start_time_seconds{instance="upgraded", through="cp-b"}', values: 0 60x2 0x17}
      - {series: 'apivip_etcd_failover_start_time_seconds{instance="k3s"}', values: 0x20}
    alert_rule_test:
      - {alertname: ApivipEtcdFailedOver, eval_time: 5m}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="ApivipEtcdFailedOver", alertstate="firing"})
        eval_time: 7m
        exp_samples: [{labels: '{instance="a", through="cp-b", severity="warning"}', value: 1}]

  - name: ApivipDialsFailing
    interval: 1m
    input_series:
      - {series: 'apivip_steered_dials_total{instance="a", result="established"}', values: 0+10x60}
      - {series: 'apivip_steered_dials_total{instance="a", result="refused"}', values: 0+2x60}
      - {series: 'apivip_steered_dials_total{instance="a", result="unanswered"}', values: 0x30 3+3x30}
      - {series: 'apivip_steered_dials_total{instance="idle", result="refused"}', values: 7x60}
    alert_rule_test:
      - {alertname: ApivipDialsFailing, eval_time: 29m}
      - {alertname: ApivipDialsFailing, eval_time: 45m}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="ApivipDialsFailing", alertstate="firing"})
        eval_time: 55m
        exp_samples: [{labels: '{severity="warning"}', value: 1}]

  - name: ApivipSocketsNotMoved
    interval: 1m
    input_series:
      - {series: 'apivip_evicted_sockets_total{instance="a", method="reset"}', values: 0+5x40}
      - {series: 'apivip_evicted_sockets_total{instance="a", method="survived"}', values: 0x9 1x30}
    alert_rule_test:
      - {alertname: ApivipSocketsNotMoved, eval_time: 9m}
      - {alertname: ApivipSocketsNotMoved, eval_time: 30m}
    promql_expr_test:
      - expr: sum without (alertname, alertstate) (ALERTS{alertname="ApivipSocketsNotMoved", alertstate="firing"})
        eval_time: 11m
        exp_samples: [{labels: '{instance="a", method="survived", severity="warning"}', value: 1}]
