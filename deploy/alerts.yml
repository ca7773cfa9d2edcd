# Prometheus rules for pcdc-async, scraped as the job "pcdc-async". docs/operations.md says what
# to do about each. All nodes report the same status, so `max without` makes one alert of them.
groups:
  - name: pcdc-async
    rules:
      - alert: PcdcDown
        expr: max without (instance) (up{job="pcdc-async"}) == 0 or absent(up{job="pcdc-async"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No pcdc-async node answers, so nothing is delivered.

      - alert: PcdcNodeDown
        expr: up{job="pcdc-async"} == 0 and on (job) max by (job) (up{job="pcdc-async"}) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer. The other nodes do its work."

      - alert: PcdcStalled
        expr: max without (instance) (pcdc_stalled) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.capture }} is stalled. /readyz and `pcdc-async status` say why."

      # Not pcdc_lag_seconds, which during a first load is the age of the oldest row.
      - alert: PcdcLagging
        expr: >-
          max without (instance) (pcdc_live_lag_seconds) > 300
          unless max without (instance) (pcdc_paused) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.capture }} is {{ $value | humanizeDuration }} behind."

      # A capture that has delivered all that its replica holds shows no lag of its own.
      - alert: PcdcReplicaBehind
        expr: pcdc_source_replicating == 0 or pcdc_source_lag_seconds > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The replica that {{ $labels.instance }} reads has stopped, or is far behind."

      # Not pcdc_compared_seconds, which on a quiet table rises to compare_every.
      - alert: PcdcComparisonOverdue
        expr: max without (instance) (pcdc_compare_overdue) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.capture }} is not compared in time. `pcdc-async status` says why."

      # Each node has a share of its own, and they split a pass.
      - alert: PcdcCompareShareTooSmall
        expr: >-
          max without (instance) (pcdc_compare_share_needed) and
          sum without (instance) (pcdc_compare_every_seconds / pcdc_compare_pass_seconds) < 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "A pass over {{ $labels.capture }} takes too long. Raise compare_share to {{ $value }}."

      # A table that was dropped is skipped too, but that needs no remedy.
      - alert: PcdcTableUnusable
        expr: max without (instance) (pcdc_skipped{kind="unusable"}) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.table }} is not captured. `pcdc-async status` says why."

      - alert: PcdcErrors
        expr: sum without (instance) (increase(pcdc_errors_total[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.capture }} keeps meeting {{ $labels.kind }} errors. See the log."

      - alert: PcdcDeadLetters
        expr: max without (instance) (pcdc_dead_letters) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.capture }} has set aside {{ $value }} rows. See `dead-letters list`."
