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

  - name: a restarts before it has had a call, and b has only just started
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="warpfold", instance="a"}', values: 0 0 0 170+0x20}
      - {series: 'process_start_time_seconds{job="warpfold", instance="b"}', values: 0+0x23}
    alert_rule_test:
      - {alertname: WarpfoldRestarted, eval_time: 2m, exp_alerts: []}
      - {alertname: WarpfoldRestarted, eval_time: 20m, exp_alerts: []}
      - alertname: WarpfoldRestarted
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, job: warpfold, instance: a}
            exp_annotations: &restarted
              summary: The server restarted, and lost the tensors that were not persistent.

  - name: a pod is recreated as a after 20 minutes, b stays, and c is new in another namespace
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="warpfold", namespace="x", instance="gone"}', values: 0+0x19 stale}
      - {series: 'process_start_time_seconds{job="warpfold", namespace="x", instance="a"}', values: _x40 2390+0x20}
      - {series: 'process_start_time_seconds{job="warpfold", namespace="x", instance="b"}', values: 0+0x60}
      - {series: 'process_start_time_seconds{job="warpfold", namespace="y", instance="c"}', values: _x40 2390+0x20}
    alert_rule_test:
      - {alertname: WarpfoldRestarted, eval_time: 39m, exp_alerts: []}
      - {alertname: WarpfoldRestarted, eval_time: 56m, exp_alerts: []}
      - alertname: WarpfoldRestarted
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: warpfold, namespace: x, instance: a}
            exp_annotations: *restarted

  - name: a second pod joins the first
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="warpfold", instance="a"}', values: _x20 1190+0x5}
      - {series: 'process_start_time_seconds{job="warpfold", instance="b"}', values: 0+0x25}
    alert_rule_test:
      - {alertname: WarpfoldRestarted, eval_time: 22m, exp_alerts: []}

  - name: a comes back without its GPU
    interval: 1m
    input_series:
      - {series: 'warpfold_gpu_fallback{instance="a"}', values: 0 0 1}
      - {series: 'warpfold_gpu_fallback{instance="b"}', values: 0 0 0}
    alert_rule_test:
      - {alertname: WarpfoldGpuFallback, eval_time: 1m, exp_alerts: []}
      - alertname: WarpfoldGpuFallback
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The server runs without a GPU that it found.

  - name: a's new certificate stays bad, and b's key follows its certificate two minutes later
    interval: 1m
    input_series:
      - {series: 'warpfold_credentials_stale{instance="a"}', values: 1+0x7}
      - {series: 'warpfold_credentials_stale{instance="b"}', values: 1 1 0+0x5}
    alert_rule_test:
      - {alertname: WarpfoldCredentialsStale, eval_time: 1m, exp_alerts: []}
      - alertname: WarpfoldCredentialsStale
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: A changed token or TLS file cannot be used, and the old one is in force.

  - name: a has 231 regions, and b 230
    interval: 1m
    input_series:
      - {series: 'warpfold_shared_regions{instance="a"}', values: 231+0x12}
      - {series: 'warpfold_shared_regions{instance="b"}', values: 230+0x12}
    alert_rule_test:
      - {alertname: WarpfoldRegionsNearlyFull, eval_time: 9m, exp_alerts: []}
      - alertname: WarpfoldRegionsNearlyFull
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: More than 90% of the 256 regions of shared memory are registered.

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

  - name: on a, one namespace holds 91% of its quota, one 89%, and one has none
    interval: 1m
    input_series:
      - {series: 'warpfold_namespace_resident_bytes{instance="a", warpfold_namespace="x"}', values: 91+0x12}
      - {series: 'warpfold_namespace_resident_limit_bytes{instance="a", warpfold_namespace="x"}', values: 100+0x12}
      - {series: 'warpfold_namespace_resident_bytes{instance="a", warpfold_namespace="y"}', values: 890+0x12}
      - {series: 'warpfold_namespace_resident_limit_bytes{instance="a", warpfold_namespace="y"}', values: 1000+0x12}
      - {series: 'warpfold_namespace_resident_bytes{instance="a", warpfold_namespace="z"}', values: 5000+0x12}
    alert_rule_test:
      - {alertname: WarpfoldQuotaNearlyFull, eval_time: 9m, exp_alerts: []}
      - alertname: WarpfoldQuotaNearlyFull
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, warpfold_namespace: x}
            exp_annotations:
              summary: A namespace's tensors fill more than 90% of its quota.

  - name: a save fails on a, and one failed long ago on b
    interval: 1m
    input_series:
      - {series: 'warpfold_state_save_failures_total{instance="a"}', values: 0 0 1+0x20}
      - {series: 'warpfold_state_save_failures_total{instance="b"}', values: 1+0x22}
    alert_rule_test:
      - alertname: WarpfoldSavesFailing
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: Changes to persistent tensors could not be put on disk.
      - {alertname: WarpfoldSavesFailing, eval_time: 20m, exp_alerts: []}

  - name: a has a damaged file until someone removes it, and b has none
    interval: 1m
    input_series:
      - {series: 'warpfold_state_damaged_files{instance="a"}', values: 1 1 0}
      - {series: 'warpfold_state_damaged_files{instance="b"}', values: 0 0 0}
    alert_rule_test:
      - alertname: WarpfoldDamagedFiles
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: Some persistent tensors did not load, and their files were set aside.
      - {alertname: WarpfoldDamagedFiles, eval_time: 2m, exp_alerts: []}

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
