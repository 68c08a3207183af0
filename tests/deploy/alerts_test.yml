# For `promtool test rules`. In each test, server `a` should fire the alert and server `b`, which
# comes close, should not.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a stays down, and b misses one scrape
    interval: 1m
    input_series:
      - {series: 'up{job="warpfold", instance="a"}', values: 1 1 0 0 0}
      - {series: 'up{job="warpfold", instance="b"}', values: 1 1 1 0 1}
      - {series: 'up{job="other", instance="c"}', values: 0 0 0 0 0}
    alert_rule_test:
      - {alertname: WarpfoldDown, eval_time: 2m, exp_alerts: []}
      - alertname: WarpfoldDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: warpfold, instance: a}
            exp_annotations: &down {summary: Prometheus cannot scrape the server.}

  - name: discovery finds no server
    interval: 1m
    input_series:
      - {series: 'up{job="warpfold", instance="a"}', values: 1 1 stale}
    alert_rule_test:
      - alertname: WarpfoldDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: warpfold}
            exp_annotations: *down

  - name: a never starts, and b precompiles for eight minutes
    interval: 1m
    input_series:
      - {series: 'warpfold_ready{instance="a"}', values: 0+0x15}
      - {series: 'warpfold_ready{instance="b"}', values: 0+0x8 1+0x6}
    alert_rule_test:
      - {alertname: WarpfoldNotReady, eval_time: 9m, exp_alerts: []}
      - alertname: WarpfoldNotReady
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: The server runs, but takes no calls.

  - name: a's counters start again, and b's only stand still
    interval: 1m
    input_series:
      - {series: 'warpfold_requests_total{instance="a", method="Reduce", code="OK"}', values: 10 20 30 0+5x20}
      - {series: 'warpfold_requests_total{instance="b", method="Reduce", code="OK"}', values: 10 20 30+0x21}
    alert_rule_test:
      - {alertname: WarpfoldRestarted, eval_time: 2m, exp_alerts: []}
      - {alertname: WarpfoldRestarted, eval_time: 20m, exp_alerts: []}
      - alertname: WarpfoldRestarted
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The server restarted, and lost its resident tensors.

  - name: a fails one call, and b's callers send bad ones
    interval: 1m
    input_series:
      - {series: 'warpfold_requests_total{instance="a", method="Reduce", code="INTERNAL"}', values: 0 0 0 1+0x20}
      - {series: 'warpfold_requests_total{instance="b", method="Reduce", code="INTERNAL"}', values: 0+0x23}
      - {series: 'warpfold_requests_total{instance="b", method="Reduce", code="INVALID_ARGUMENT"}', values: 0+100x23}
    alert_rule_test:
      - {alertname: WarpfoldServerFaults, eval_time: 2m, exp_alerts: []}
      - {alertname: WarpfoldServerFaults, eval_time: 20m, exp_alerts: []}
      - alertname: WarpfoldServerFaults
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: Calls failed through a fault of the server.

  - name: a refuses 6% of its calls, and b 4%
    interval: 1m
    input_series:
      - {series: 'warpfold_requests_total{instance="a", method="Reduce", code="OK"}', values: 0+94x20}
      - {series: 'warpfold_requests_total{instance="a", method="Put", code="RESOURCE_EXHAUSTED"}', values: 0+6x20}
      - {series: 'warpfold_requests_total{instance="b", method="Reduce", code="OK"}', values: 0+960x20}
      - {series: 'warpfold_requests_total{instance="b", method="Put", code="RESOURCE_EXHAUSTED"}', values: 0+40x20}
    alert_rule_test:
      - {alertname: WarpfoldRefusingCalls, eval_time: 9m, exp_alerts: []}
      - alertname: WarpfoldRefusingCalls
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: More than 5% of calls meet a limit.

  - name: a denies eight calls a minute, and b five
    interval: 1m
    input_series:
      - {series: 'warpfold_requests_total{instance="a", method="Reduce", code="UNAUTHENTICATED"}', values: 0+4x20}
      - {series: 'warpfold_requests_total{instance="a", method="Put", code="PERMISSION_DENIED"}', values: 0+4x20}
      - {series: 'warpfold_requests_total{instance="b", method="Reduce", code="UNAUTHENTICATED"}', values: 0+5x20}
    alert_rule_test:
      - {alertname: WarpfoldDenyingCalls, eval_time: 9m, exp_alerts: []}
      - alertname: WarpfoldDenyingCalls
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Callers keep arriving without the right token.

  - name: 10% wait long at a and 3% at b, whose kernels are slow
    interval: 1m
    input_series:
      - {series: 'warpfold_stage_duration_seconds_bucket{instance="a", stage="queue", le="1"}', values: 0+90x20}
      - {series: 'warpfold_stage_duration_seconds_bucket{instance="a", stage="queue", le="2.5"}', values: 0+100x20}
      - {series: 'warpfold_stage_duration_seconds_bucket{instance="a", stage="queue", le="+Inf"}', values: 0+100x20}
      - {series: 'warpfold_stage_duration_seconds_bucket{instance="b", stage="queue", le="1"}', values: 0+97x20}
      - {series: 'warpfold_stage_duration_seconds_bucket{instance="b", stage="queue", le="2.5"}', values: 0+100x20}
      - {series: 'warpfold_stage_duration_seconds_bucket{instance="b", stage="queue", le="+Inf"}', values: 0+100x20}
      - {series: 'warpfold_stage_duration_seconds_bucket{instance="b", stage="kernel", le="1"}', values: 0+0x20}
      - {series: 'warpfold_stage_duration_seconds_bucket{instance="b", stage="kernel", le="2.5"}', values: 0+100x20}
      - {series: 'warpfold_stage_duration_seconds_bucket{instance="b", stage="kernel", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - {alertname: WarpfoldSlowQueue, eval_time: 9m, exp_alerts: []}
      - alertname: WarpfoldSlowQueue
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: More than 5% of reductions wait over a second for their turn.

  - name: a evicts all the time, and b in one burst
    interval: 1m
    input_series:
      - {series: 'warpfold_kernel_cache_evictions_total{instance="a"}', values: 0+10x20}
      - {series: 'warpfold_kernel_cache_evictions_total{instance="b"}', values: 0+0x16 500+0x3}
    alert_rule_test:
      - {alertname: WarpfoldKernelCacheThrashing, eval_time: 9m, exp_alerts: []}
      - alertname: WarpfoldKernelCacheThrashing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Compiled kernels are being evicted steadily.

  - name: a is 91% full, and b 89%
    interval: 1m
    input_series:
      - {series: 'warpfold_resident_bytes{instance="a", device="cuda:0"}', values: 91+0x12}
      - {series: 'warpfold_resident_limit_bytes{instance="a", device="cuda:0"}', values: 100+0x12}
      - {series: 'warpfold_resident_bytes{instance="b", device="cuda:0"}', values: 890+0x12}
      - {series: 'warpfold_resident_limit_bytes{instance="b", device="cuda:0"}', values: 1000+0x12}
    alert_rule_test:
      - {alertname: WarpfoldResidentBudgetNearlyFull, eval_time: 9m, exp_alerts: []}
      - alertname: WarpfoldResidentBudgetNearlyFull
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, device: "cuda:0"}
            exp_annotations:
              summary: Resident tensors fill more than 90% of a device's budget.

  - name: a holds 91% of its limit, and b 89%
    interval: 1m
    input_series:
      - {series: 'process_resident_memory_bytes{instance="a"}', values: 91+0x4}
      - {series: 'warpfold_memory_limit_bytes{instance="a"}', values: 100+0x4}
      - {series: 'process_resident_memory_bytes{instance="b"}', values: 890+0x4}
      - {series: 'warpfold_memory_limit_bytes{instance="b"}', values: 1000+0x4}
    alert_rule_test:
      - {alertname: WarpfoldNearMemoryLimit, eval_time: 1m, exp_alerts: []}
      - alertname: WarpfoldNearMemoryLimit
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: The process holds more than 90% of the memory that it may have.
