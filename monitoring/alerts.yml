---
groups:
  - name: glmserve
    rules:
      - alert: GlmserveDown
        expr: up{job="vllm"} == 0 unless on (instance) glmserve_deployment_running == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: vLLM on {{ $labels.instance }} does not answer, and no deployment is running.

      - alert: GlmserveClosed
        expr: glmserve_gateway_closed == 1 and glmserve_last_gate_success == 0 and glmserve_deployment_running == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No release on {{ $labels.instance }} passed its gate, so clients get 503.

      - alert: GlmserveDeploymentFailed
        expr: glmserve_last_deployment_success == 0
        labels: {severity: warning}
        annotations:
          summary: The last deployment to {{ $labels.instance }} failed. The status playbook says why.

      - alert: GlmserveEngineStalled
        expr: increase(glmserve_watchdog_restarts_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: The watchdog restarted a frozen engine on {{ $labels.instance }}.

      - alert: GlmserveCrashed
        expr: increase(glmserve_crash_restarts_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: vLLM ended by itself on {{ $labels.instance }}. See `journalctl -u vllm`.

      - alert: GlmserveWatchdogSilent
        expr: time() - glmserve_updated_timestamp_seconds > 120
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The watchdog on {{ $labels.instance }} has stopped.

      - alert: GlmserveOverloaded
        expr: vllm:num_requests_waiting > 0 and vllm:kv_cache_usage_perc > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Requests on {{ $labels.instance }} have been waiting for cache space for 15 minutes.
