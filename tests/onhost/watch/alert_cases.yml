# For `promtool test rules`. A host is watched hourly, and scraped every five minutes.
rule_files: [alerts.yml]
evaluation_interval: 5m
tests:
  - name: a healthy host raises nothing
    interval: 5m
    input_series:
      - {series: 'up{instance="a",job="node"}', values: 1x60}
      - {series: 'ort_gpu_stack_status{instance="a",job="node",stack="web",status="verified"}', values: 1x60}
      - {series: 'ort_gpu_stack_status{instance="a",job="node",stack="web",status="failed"}', values: 0x60}
      - {series: 'ort_gpu_stack_status{instance="a",job="node",stack="web",status="busy"}', values: 0x60}
      - {series: 'ort_gpu_watch_period_seconds{instance="a",job="node",stack="web"}', values: 3600x60}
      - {series: 'ort_gpu_check_timestamp_seconds{instance="a",job="node",stack="web"}', values: 0x12 3900x12 7800x12 11700x12}
      - {series: 'ort_gpu_verdict_timestamp_seconds{instance="a",job="node",stack="web"}', values: 0x60}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS[5h])', eval_time: 4h, exp_samples: []}

  - name: a process falls back on one host
    interval: 5m
    input_series:
      - {series: 'ort_gpu_processes{instance="a",stack="web",device="cpu-fallback"}', values: 0x3 1x9}
      - {series: 'ort_gpu_processes{instance="b",stack="web",device="cpu-fallback"}', values: 0x12}
      - {series: 'ort_gpu_processes{instance="b",stack="web",device="unknown"}', values: 2x12}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="OrtGpuProcessOnCpu",instance="a"}', value: 1}

  - name: a service stops on one host
    interval: 5m
    input_series:
      - {series: 'ort_gpu_service_up{instance="a",stack="web",unit="web.service"}', values: 1x3 0x9}
      - {series: 'ort_gpu_service_up{instance="b",stack="web",unit="web.service"}', values: 1x12}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="OrtGpuServiceDown",instance="a"}', value: 1}

  - name: a stack fails, and then its checks stop
    interval: 5m
    input_series:
      - {series: 'ort_gpu_stack_status{instance="a",stack="web",status="failed"}', values: 0x3 1x60}
      - {series: 'ort_gpu_watch_period_seconds{instance="a",stack="web"}', values: 3600x60}
      - {series: 'ort_gpu_check_timestamp_seconds{instance="a",stack="web"}', values: 0x60}
    alert_rule_test:
      - {alertname: OrtGpuStackFailed, eval_time: 10m}
      - alertname: OrtGpuStackFailed
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: a, stack: web, status: failed, severity: critical}
            exp_annotations:
              summary: Stack web on a failed its verification.
              description: ort-gpu status gives the cause and the fix.
      - {alertname: OrtGpuCheckStopped, eval_time: 2h}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2h30m
        exp_samples:
          - {labels: '{alertname="OrtGpuStackFailed"}', value: 1}
          - {labels: '{alertname="OrtGpuCheckStopped"}', value: 1}

  - name: one GPU stays busy for days, one host loses its file, and one is down
    interval: 5m
    input_series:
      - {series: 'ort_gpu_check_timestamp_seconds{instance="busy",stack="web"}', values: 300000x60}
      - {series: 'ort_gpu_verdict_timestamp_seconds{instance="busy",stack="web"}', values: 0x60}
      - {series: 'up{instance="lost",job="node"}', values: 1x60}
      - {series: 'ort_gpu_watch_period_seconds{instance="lost",job="node",stack="web"}', values: 3600x3 stale}
      - {series: 'up{instance="down",job="node"}', values: 1x3 0x60}
      - {series: 'ort_gpu_watch_period_seconds{instance="down",job="node",stack="web"}', values: 3600x3 stale}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="OrtGpuStackUnproven",instance="busy"}', value: 1}
          - {labels: '{alertname="OrtGpuMetricsGone",instance="lost"}', value: 1}
