# These expect the scrape job to be named `warpfold`. docs/operations.md says what to do about each.
groups:
  - name: warpfold
    rules:
      - alert: WarpfoldDown
        expr: up{job="warpfold"} == 0 or absent(up{job="warpfold"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot scrape the server.

      - alert: WarpfoldNotReady
        expr: warpfold_ready == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The server runs, but takes no calls.

      # A server under 15 minutes old that took the place of another. A restarted process keeps its
      # labels. A recreated pod has a new address, so it shows as a new series beside one that ended.
      - alert: WarpfoldRestarted
        expr: |
          time() - process_start_time_seconds{job="warpfold"} < 900 and (
            changes(process_start_time_seconds{job="warpfold"}[1h]) > 0
            or process_start_time_seconds{job="warpfold"} and on (job, namespace) (
              last_over_time(process_start_time_seconds{job="warpfold"}[1h])
              unless process_start_time_seconds{job="warpfold"}))
        labels: {severity: warning}
        annotations:
          summary: The server restarted, and lost the tensors that were not persistent.

      - alert: WarpfoldGpuFallback
        expr: warpfold_gpu_fallback == 1
        labels: {severity: warning}
        annotations:
          summary: The server runs without a GPU that it found.

      - alert: WarpfoldCredentialsStale
        expr: warpfold_credentials_stale == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A changed token or TLS file cannot be used, and the old one is in force.

      - alert: WarpfoldRegionsNearlyFull
        expr: warpfold_shared_regions > 0.9 * 256
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than 90% of the 256 regions of shared memory are registered.

      - alert: WarpfoldServerFaults
        expr: sum by (instance) (increase(warpfold_requests_total{code=~"INTERNAL|UNKNOWN|DATA_LOSS"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Calls failed through a fault of the server.

      - alert: WarpfoldRefusingCalls
        expr: |
          sum by (instance) (rate(warpfold_requests_total{code="RESOURCE_EXHAUSTED"}[5m]))
            / sum by (instance) (rate(warpfold_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than 5% of calls meet a limit.

      - alert: WarpfoldDenyingCalls
        expr: sum by (instance) (rate(warpfold_requests_total{code=~"UNAUTHENTICATED|PERMISSION_DENIED"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Callers keep arriving without the right token.

      - alert: WarpfoldSlowQueue
        expr: |
          histogram_quantile(0.95,
            sum by (instance, le) (rate(warpfold_stage_duration_seconds_bucket{stage="queue"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than 5% of reductions wait over a second for their turn.

      - alert: WarpfoldKernelCacheThrashing
        expr: rate(warpfold_kernel_cache_evictions_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Compiled kernels are being evicted steadily.

      - alert: WarpfoldResidentBudgetNearlyFull
        expr: warpfold_resident_bytes / warpfold_resident_limit_bytes > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Resident tensors fill more than 90% of a device's budget.

      - alert: WarpfoldQuotaNearlyFull
        expr: warpfold_namespace_resident_bytes / warpfold_namespace_resident_limit_bytes > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A namespace's tensors fill more than 90% of its quota.

      - alert: WarpfoldSavesFailing
        expr: increase(warpfold_state_save_failures_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Changes to persistent tensors could not be put on disk.

      - alert: WarpfoldDamagedFiles
        expr: warpfold_state_damaged_files > 0
        labels: {severity: critical}
        annotations:
          summary: Some persistent tensors did not load, and their files were set aside.

      - alert: WarpfoldNearMemoryLimit
        expr: process_resident_memory_bytes / warpfold_memory_limit_bytes > 0.9
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The process holds more than 90% of the memory that it may have.
