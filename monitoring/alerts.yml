# Prometheus alert rules. docs/monitoring.md explains each metric, and docs/errors.md each code.
groups:
  - name: tailrace
    rules:
      - alert: TailraceGone
        expr: max by (pipeline) (max_over_time(tailrace_up[1h])) unless max by (pipeline) (tailrace_up)
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "No process reports the pipeline {{ $labels.pipeline }}"
          description: "Start it. It goes on from its checkpoint."
      - alert: TailraceUnassigned
        expr: min by (pipeline) (tailrace_phase{phase="standby"}) == 1
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "No worker of the group runs {{ $labels.pipeline }}"
          description: "See whether the workers can reach Kafka, which assigns the pipelines."
      - alert: TailraceFailed
        # A process that is restarted for it is down between its failures, and starting for a moment.
        expr: max by (pipeline) (max_over_time(tailrace_phase{phase="failed"}[5m])) == 1
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.pipeline }} has stopped on an error that no retry cures"
          description: "`tailrace status` shows the error and its fix. Then run `tailrace reload`."
      - alert: TailraceStuck
        expr: tailrace_bottleneck == 1 and on (pipeline) tailrace_healthy == 0
        for: 3m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.pipeline }} makes no progress, and the {{ $labels.side }} holds it up"
          description: "`tailrace status` shows the last error and its fix."
      - alert: TailraceBinlogAboutToBePurged
        expr: tailrace_binlog_purge_seconds < 6 * 3600 and on (pipeline) tailrace_lag_seconds > 300
        labels: {severity: page}
        annotations:
          summary: "MySQL may purge the binlog that {{ $labels.pipeline }} needs in {{ $value | humanizeDuration }}"
          description: "Raise binlog_expire_logs_seconds now, then find what holds the pipeline up."
      - alert: TailraceLagging
        expr: tailrace_lag_seconds > 300 and on (pipeline) tailrace_up == 1
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.pipeline }} is {{ $value | humanizeDuration }} behind"
          description: "`tailrace status` names the bottleneck."
      - alert: TailraceTableSetAside
        expr: tailrace_table_set_aside > 0
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.pipeline }} does not publish {{ $labels.table }}"
          description: "`tailrace status` has the cause. Fix it, then run `tailrace verify --repair`."
      - alert: TailraceTopicDiffers
        expr: tailrace_table_differs > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "A topic of {{ $labels.pipeline }} differs from {{ $labels.table }}"
          description: "`tailrace status` has the cause, and `tailrace verify --repair` corrects it."
      - alert: TailraceRepairIsSlow
        expr: tailrace_table_repairing > 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.pipeline }} has been repairing {{ $labels.table }} for an hour"
          description: "Its topic differs until that ends. `snapshot.rows_per_second` limits the pace."
      - alert: TailraceLeftPaused
        expr: tailrace_phase{phase="paused"} == 1
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.pipeline }} has been paused for an hour"
          description: "Run `tailrace resume`."
      - alert: TailraceTopicMayDrift
        # The second half catches a table's first such warning, which has no earlier sample to rise from.
        expr: >
          increase(tailrace_warnings_total{kind=~"truncate|unlogged-change|dead-letter|skipped-transaction|binlog-gap"}[1h]) > 0
          or (
            tailrace_warnings_total{kind=~"truncate|unlogged-change|dead-letter|skipped-transaction|binlog-gap"}
            unless tailrace_warnings_total offset 1h
          )
        labels: {severity: ticket}
        annotations:
          summary: "A topic of {{ $labels.pipeline }} may differ from {{ $labels.table }} ({{ $labels.kind }})"
          description: "`tailrace verify` finds the keys, and `--repair` corrects them."
