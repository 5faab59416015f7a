# Each test lists every alert that is firing after ten minutes.

rule_files: [alerts.yml]

tests:
  - name: a healthy daemon under load raises nothing
    interval: 1m
    input_series:
      - { series: 'up{job="cuzk"}', values: 1x10 }
      - { series: cuzk_ready, values: 0 1x9 }
      - { series: 'cuzk_key_state{circuit="snap-32g", state="missing"}', values: 1x10 }
      - { series: 'cuzk_key_state{circuit="porep-32g", state="damaged"}', values: 0x10 }
      - { series: 'cuzk_key_ready{circuit="winning-32g"}', values: 1x10 }
      - { series: 'cuzk_key_ready{circuit="winning-64g"}', values: 0x10 }
      - { series: 'cuzk_proof_duration_seconds_count{proof_kind="winning_post"}', values: 0+1x10 }
      - series: 'cuzk_proof_duration_seconds_bucket{proof_kind="winning_post", le="4"}'
        values: 0+1x10
      - { series: 'cuzk_oldest_request_seconds{proof_kind="porep_c2"}', values: 600x10 }
      - { series: 'cuzk_oldest_request_seconds{proof_kind="window_post"}', values: 5x10 }
      - series: 'cuzk_jobs_unproved_total{proof_kind="porep_c2", reason="caller_left"}'
        values: 0+1x10
      - { series: 'cuzk_jobs_unproved_total{proof_kind="window_post", reason="key"}', values: 3x10 }
      - { series: 'cuzk_device_ready{gpu="0"}', values: 1x9 0 }
      - { series: cuzk_reloads_failed_total, values: 0x10 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 10m, exp_samples: [] }

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - { series: 'up{job="cuzk"}', values: 0x10 }
      - { series: cuzk_ready, values: 0x10 }
      - { series: 'cuzk_key_state{circuit="porep-32g", state="damaged"}', values: 1x10 }
      - { series: 'cuzk_key_ready{circuit="winning-32g"}', values: 0x10 }
      - { series: 'cuzk_key_ready{circuit="wpost-32g"}', values: 1x10 }
      - { series: 'cuzk_proof_duration_seconds_count{proof_kind="winning_post"}', values: 0x5 1x4 }
      - series: 'cuzk_proof_duration_seconds_bucket{proof_kind="winning_post", le="4.0"}'
        values: 0x10
      - { series: 'cuzk_oldest_request_seconds{proof_kind="window_post"}', values: 0+60x10 }
      - { series: 'cuzk_oldest_request_seconds{proof_kind="porep_c2"}', values: 900+60x10 }
      - series: 'cuzk_jobs_unproved_total{proof_kind="winning_post", reason="deadline"}'
        values: 0x5 1x4
      - series: 'cuzk_jobs_unproved_total{proof_kind="snap_update", reason="input"}'
        values: 0x5 1x4
      - { series: 'cuzk_requests_refused_total{proof_kind="porep_c2"}', values: 0x5 1x4 }
      - { series: 'cuzk_device_ready{gpu="1"}', values: 1x5 0x4 }
      - { series: cuzk_reloads_failed_total, values: 0x5 1x4 }
      - { series: cuzk_log_lines_dropped_total, values: 0+9x10 }
    promql_expr_test:
      - expr: count by (alertname, reason) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="CuzkDown"}', value: 1 }
          - { labels: '{alertname="CuzkNotReady"}', value: 1 }
          - { labels: '{alertname="CuzkKeyNotReady"}', value: 1 }
          - { labels: '{alertname="CuzkNoWinningPostKey"}', value: 1 }
          - { labels: '{alertname="CuzkWinningPostLate"}', value: 1 }
          - { labels: '{alertname="CuzkWindowPostLate"}', value: 1 }
          - { labels: '{alertname="CuzkPostUnproved", reason="deadline"}', value: 1 }
          - { labels: '{alertname="CuzkOldJob"}', value: 1 }
          - { labels: '{alertname="CuzkSealingFails", reason="input"}', value: 1 }
          - { labels: '{alertname="CuzkRequestRefused"}', value: 1 }
          - { labels: '{alertname="CuzkDeviceSetAside"}', value: 1 }
          - { labels: '{alertname="CuzkReloadFailed"}', value: 1 }
          - { labels: '{alertname="CuzkLogLinesDropped"}', value: 1 }
    alert_rule_test:
      - alertname: CuzkKeyNotReady
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, circuit: porep-32g, state: damaged }
            exp_annotations: { summary: The key of porep-32g is in the state damaged }
