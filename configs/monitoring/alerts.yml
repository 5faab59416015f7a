# Prometheus alerts. List this file under `rule_files`, and scrape `status_listen` as the job "cuzk".
# `promtool test rules alerts.test.yml` checks them.

groups:
  - name: cuzk
    rules:
      - alert: CuzkDown
        expr: up{job="cuzk"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: CuzkNotReady
        expr: cuzk_ready == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot prove; `cuzk status` says why"

      - alert: CuzkKeyNotReady
        expr: cuzk_key_state{state=~"checking|downloading|damaged|too_large"} == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The key of {{ $labels.circuit }} is in the state {{ $labels.state }}"

      # Remove this one for machines that only seal.
      - alert: CuzkNoWinningPostKey
        expr: max by (instance) (cuzk_key_ready{circuit=~"winning-.*"}) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has no usable WinningPoSt key"

      # An epoch is 30 s, and the block needs much of it to be built and to spread.
      - alert: CuzkWinningPostLate
        expr: >
          increase(cuzk_proof_duration_seconds_count{proof_kind="winning_post"}[15m])
          > ignoring (le)
          increase(cuzk_proof_duration_seconds_bucket{proof_kind="winning_post", le=~"4|4.0"}[15m])
        labels: { severity: critical }
        annotations:
          summary: "A WinningPoSt took over 4 s; `cuzk jobs` shows where the time went"

      # A WindowPoSt's deadline is 30 minutes long.
      - alert: CuzkWindowPostLate
        expr: cuzk_oldest_request_seconds{proof_kind="window_post"} > 300
        labels: { severity: critical }
        annotations:
          summary: "A WindowPoSt has been waiting for over 5 minutes"

      - alert: CuzkPostUnproved
        expr: increase(cuzk_jobs_unproved_total{proof_kind=~"window_post|winning_post"}[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "A {{ $labels.proof_kind }} job gave no proof (reason: {{ $labels.reason }})"

      # Curio gives up after its ProveTimeout, 30 minutes by default.
      - alert: CuzkOldJob
        expr: cuzk_oldest_request_seconds{proof_kind=~"porep_c2|snap_update"} > 1200
        labels: { severity: warning }
        annotations:
          summary: "A {{ $labels.proof_kind }} request is over 20 minutes old"

      # A caller that calls its own job off is no fault.
      - alert: CuzkSealingFails
        expr: >
          increase(cuzk_jobs_unproved_total{
            proof_kind=~"porep_c2|snap_update", reason!~"requested|caller_left"
          }[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A {{ $labels.proof_kind }} job gave no proof (reason: {{ $labels.reason }})"

      - alert: CuzkRequestRefused
        expr: increase(cuzk_requests_refused_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A {{ $labels.proof_kind }} request can never fit in memory.total_budget"

      - alert: CuzkDeviceSetAside
        expr: cuzk_device_ready == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "GPU {{ $labels.gpu }} takes no work"

      - alert: CuzkReloadFailed
        expr: cuzk_reloads_failed_total > 0
        labels: { severity: warning }
        annotations:
          summary: "A new process did not start, and the old one still serves"

      - alert: CuzkLogLinesDropped
        expr: increase(cuzk_log_lines_dropped_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The log cannot be written"
