# For `promtool test rules`: a healthy pipeline raises nothing, and each kind of trouble raises its own alert.
rule_files: [../../monitoring/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'tailrace_up{pipeline="well"}', values: 1x90}
      - {series: 'tailrace_healthy{pipeline="well"}', values: 1x90}
      - {series: 'tailrace_bottleneck{pipeline="well",side="sink"}', values: 1x90}
      - {series: 'tailrace_lag_seconds{pipeline="well"}', values: 3x90}
      - {series: 'tailrace_binlog_purge_seconds{pipeline="well"}', values: 3600x90}
      - {series: 'tailrace_warnings_total{pipeline="well",kind="truncate",table="d.t"}', values: 1x90}
      - {series: 'tailrace_up{pipeline="gone"}', values: 1x70}
      - {series: 'tailrace_phase{pipeline="failed",phase="failed"}', values: 0x85 1 _x3 0}
      - {series: 'tailrace_phase{pipeline="well",phase="failed"}', values: 1x70 0x20}
      - {series: 'tailrace_up{pipeline="stuck"}', values: 1x90}
      - {series: 'tailrace_healthy{pipeline="stuck"}', values: 0x90}
      - {series: 'tailrace_bottleneck{pipeline="stuck",side="sink"}', values: 1x90}
      - {series: 'tailrace_lag_seconds{pipeline="stuck"}', values: 0+60x90}
      - {series: 'tailrace_binlog_purge_seconds{pipeline="stuck"}', values: 9000-60x90}
      - {series: 'tailrace_table_set_aside{pipeline="odd",table="d.t"}', values: 1x90}
      - {series: 'tailrace_table_differs{pipeline="odd",table="d.u"}', values: 1x90}
      - {series: 'tailrace_table_repairing{pipeline="odd",table="d.v"}', values: 1x90}
      - {series: 'tailrace_table_repairing{pipeline="well",table="d.t"}', values: _x80 1x10}
      - {series: 'tailrace_phase{pipeline="odd",phase="paused"}', values: 1x90}
      - {series: 'tailrace_warnings_total{pipeline="odd",kind="truncate",table="d.t"}', values: _x80 1x10}
    promql_expr_test:
      - expr: count by (alertname, pipeline) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="TailraceGone",pipeline="gone"}', value: 1}
          - {labels: '{alertname="TailraceFailed",pipeline="failed"}', value: 1}
          - {labels: '{alertname="TailraceStuck",pipeline="stuck"}', value: 1}
          - {labels: '{alertname="TailraceLagging",pipeline="stuck"}', value: 1}
          - {labels: '{alertname="TailraceBinlogAboutToBePurged",pipeline="stuck"}', value: 1}
          - {labels: '{alertname="TailraceTableSetAside",pipeline="odd"}', value: 1}
          - {labels: '{alertname="TailraceTopicDiffers",pipeline="odd"}', value: 1}
          - {labels: '{alertname="TailraceRepairIsSlow",pipeline="odd"}', value: 1}
          - {labels: '{alertname="TailraceLeftPaused",pipeline="odd"}', value: 1}
          - {labels: '{alertname="TailraceTopicMayDrift",pipeline="odd"}', value: 1}
