# Prometheus rules. The chart wraps them in a PrometheusRule; a plain Prometheus reads this file as it is.
groups:
  - name: nfsprep
    rules:
      - alert: NfsprepNodeNotReady
        expr: nfsprep_job_ready == 0
        # Longer than the deadline of one pass, so that a slow install does not fire it.
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} is not ready on {{ $labels.node }}. The log of nfsprep says why."
      - alert: NfsprepKeepsRepairing
        expr: increase(nfsprep_job_repairs_total[1h]) > 3
        labels: {severity: warning}
        annotations:
          summary: "Something on {{ $labels.node }} keeps undoing {{ $labels.job_name }}."
      - alert: NfsprepCannotReport
        expr: increase(nfsprep_api_failures_total[15m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "nfsprep on {{ $labels.node }} cannot update its Node, so the condition is stale and a taint stays."
      - alert: NfsprepDown
        expr: up{job="nfsprep"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "nfsprep on {{ $labels.node }} does not answer."
