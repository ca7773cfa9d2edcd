rule_files: [../../deploy/alerts.yml]

tests:
  - name: one node down is a warning, and all are critical
    interval: 1m
    input_series:
      - { series: 'up{job="pcdc-async", instance="a"}', values: 0x30 }
      - { series: 'up{job="pcdc-async", instance="b"}', values: 1x15 0x15 }
    alert_rule_test:
      - { eval_time: 12m, alertname: PcdcDown }
      - eval_time: 12m
        alertname: PcdcNodeDown
        exp_alerts:
          - exp_labels: { job: pcdc-async, instance: a, severity: warning }
            exp_annotations: { summary: a does not answer. The other nodes do its work. }
      - { eval_time: 20m, alertname: PcdcNodeDown }
      - eval_time: 20m
        alertname: PcdcDown
        exp_alerts: &down
          - exp_labels: { job: pcdc-async, severity: critical }
            exp_annotations: { summary: "No pcdc-async node answers, so nothing is delivered." }

  - name: no target at all
    interval: 1m
    alert_rule_test:
      - { eval_time: 3m, alertname: PcdcDown, exp_alerts: *down }

  - name: a first load, a short stall and one error wake nobody
    interval: 1m
    input_series:
      - { series: 'pcdc_lag_seconds{capture="orders"}', values: 9000000x30 }
      - { series: 'pcdc_live_lag_seconds{capture="orders"}', values: 3x30 }
      - { series: 'pcdc_stalled{capture="orders"}', values: 0x16 1x3 }
      - { series: 'pcdc_errors_total{capture="orders", kind="handler"}', values: 0 1x30 }
      - { series: 'pcdc_dead_letters{capture="orders"}', values: 0x30 }
    alert_rule_test:
      - { eval_time: 20m, alertname: PcdcLagging }
      - { eval_time: 20m, alertname: PcdcStalled }
      - { eval_time: 20m, alertname: PcdcErrors }
      - { eval_time: 20m, alertname: PcdcDeadLetters }

  - name: lasting trouble gives one alert of each kind, however many nodes see it
    interval: 1m
    input_series:
      - { series: 'pcdc_stalled{capture="orders", instance="a"}', values: 1x30 }
      - { series: 'pcdc_stalled{capture="orders", instance="b"}', values: 1x30 }
      - { series: 'pcdc_live_lag_seconds{capture="orders", instance="a"}', values: 0+60x30 }
      - { series: 'pcdc_live_lag_seconds{capture="orders", instance="b"}', values: 0+60x30 }
      - { series: 'pcdc_errors_total{capture="orders", kind="handler", instance="a"}', values: 0+2x30 }
      - { series: 'pcdc_dead_letters{capture="orders", instance="a"}', values: 2x30 }
      - { series: 'pcdc_dead_letters{capture="orders", instance="b"}', values: 2x30 }
    alert_rule_test:
      - eval_time: 20m
        alertname: PcdcStalled
        exp_alerts:
          - exp_labels: { capture: orders, severity: critical }
            exp_annotations: { summary: orders is stalled. /readyz and `pcdc-async status` say why. }
      - eval_time: 20m
        alertname: PcdcLagging
        exp_alerts:
          - exp_labels: { capture: orders, severity: warning }
            exp_annotations: { summary: orders is 20m 0s behind. }
      - eval_time: 20m
        alertname: PcdcErrors
        exp_alerts:
          - exp_labels: { capture: orders, kind: handler, severity: warning }
            exp_annotations: { summary: orders keeps meeting handler errors. See the log. }
      - eval_time: 20m
        alertname: PcdcDeadLetters
        exp_alerts:
          - exp_labels: { capture: orders, severity: warning }
            exp_annotations: { summary: orders has set aside 2 rows. See `dead-letters list`. }

  - name: a quiet table, a short delay and a pass that two nodes manage wake nobody
    interval: 1m
    input_series:
      - { series: 'pcdc_compared_seconds{capture="items", instance="a"}', values: 0+60x40 }
      - { series: 'pcdc_compare_overdue{capture="items", instance="a"}', values: 0x30 1x10 }
      - { series: 'pcdc_compare_every_seconds{capture="items", instance="a"}', values: 3600x40 }
      - { series: 'pcdc_compare_every_seconds{capture="items", instance="b"}', values: 3600x40 }
      - { series: 'pcdc_compare_pass_seconds{capture="items", instance="a"}', values: 5000x40 }
      - { series: 'pcdc_compare_pass_seconds{capture="items", instance="b"}', values: 5000x40 }
      - { series: 'pcdc_compare_share_needed{capture="items", instance="a"}', values: 0.084x40 }
      - { series: 'pcdc_compare_share_needed{capture="items", instance="b"}', values: 0.084x40 }
    alert_rule_test:
      - { eval_time: 40m, alertname: PcdcComparisonOverdue }
      - { eval_time: 40m, alertname: PcdcCompareShareTooSmall }

  - name: a share that is too small is named, with the value to set
    interval: 1m
    input_series:
      - { series: 'pcdc_compare_overdue{capture="items", instance="a"}', values: 1x40 }
      - { series: 'pcdc_compare_overdue{capture="items", instance="b"}', values: 1x40 }
      - { series: 'pcdc_compare_every_seconds{capture="items", instance="a"}', values: 600x40 }
      - { series: 'pcdc_compare_every_seconds{capture="items", instance="b"}', values: 600x40 }
      - { series: 'pcdc_compare_pass_seconds{capture="items", instance="a"}', values: 5000x40 }
      - { series: 'pcdc_compare_pass_seconds{capture="items", instance="b"}', values: 5000x40 }
      - { series: 'pcdc_compare_share_needed{capture="items", instance="a"}', values: 0.5x40 }
      - { series: 'pcdc_compare_share_needed{capture="items", instance="b"}', values: 0.5x40 }
    alert_rule_test:
      - eval_time: 40m
        alertname: PcdcComparisonOverdue
        exp_alerts:
          - exp_labels: { capture: items, severity: warning }
            exp_annotations: { summary: items is not compared in time. `pcdc-async status` says why. }
      - eval_time: 40m
        alertname: PcdcCompareShareTooSmall
        exp_alerts:
          - exp_labels: { capture: items, severity: warning }
            exp_annotations: { summary: A pass over items takes too long. Raise compare_share to 0.5. }

  - name: a paused capture does not lag, and only an unusable table is worth an alert
    interval: 1m
    input_series:
      - { series: 'pcdc_live_lag_seconds{capture="orders", instance="a"}', values: 900x20 }
      - { series: 'pcdc_paused{capture="orders", instance="a"}', values: 1x20 }
      - { series: 'pcdc_live_lag_seconds{capture="items", instance="a"}', values: 900x20 }
      - { series: 'pcdc_paused{capture="items", instance="a"}', values: 0x20 }
      - { series: 'pcdc_skipped{capture="old", table="old", kind="dropped", instance="a"}', values: 1x20 }
      - { series: 'pcdc_skipped{capture="log", table="log", kind="unusable", instance="a"}', values: 1x20 }
      - { series: 'pcdc_skipped{capture="log", table="log", kind="unusable", instance="b"}', values: 1x20 }
    alert_rule_test:
      - eval_time: 20m
        alertname: PcdcLagging
        exp_alerts:
          - exp_labels: { capture: items, severity: warning }
            exp_annotations: { summary: items is 15m 0s behind. }
      - eval_time: 20m
        alertname: PcdcTableUnusable
        exp_alerts:
          - exp_labels: { capture: log, table: log, kind: unusable, severity: warning }
            exp_annotations: { summary: log is not captured. `pcdc-async status` says why. }

  - name: a replica that has stopped or is far behind
    interval: 1m
    input_series:
      - { series: 'pcdc_source_replicating{instance="a"}', values: 0x20 }
      - { series: 'pcdc_source_replicating{instance="b"}', values: 1x20 }
      - { series: 'pcdc_source_lag_seconds{instance="b"}', values: 900x20 }
      - { series: 'pcdc_source_replicating{instance="c"}', values: 1x20 }
      - { series: 'pcdc_source_lag_seconds{instance="c"}', values: 2x20 }
    alert_rule_test:
      - eval_time: 20m
        alertname: PcdcReplicaBehind
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations: { summary: "The replica that a reads has stopped, or is far behind." }
          - exp_labels: { instance: b, severity: warning }
            exp_annotations: { summary: "The replica that b reads has stopped, or is far behind." }
