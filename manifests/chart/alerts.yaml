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
      - alert: NfsprepServerDown
        expr: nfsprep_server_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The NFS server on {{ $labels.node }} does not answer. `nfsprep doctor server` there says why."
      - alert: NfsprepMountBroken
        expr: nfsprep_mount_stale + nfsprep_mount_hung + nfsprep_mount_refused > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.mount_point }} on {{ $labels.node }} does not work. `nfsprep doctor client` there says why."
      - alert: NfsprepMountRetransmits
        expr: >-
          increase(nfsprep_mount_retransmissions_total[15m]) >= 10
          and rate(nfsprep_mount_retransmissions_total[15m]) / rate(nfsprep_mount_requests_total[15m]) > 0.03
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.mount_point }} on {{ $labels.node }} keeps sending requests to {{ $labels.server }} again."
      # These two read the metrics of `serve --listen`. Outside a cluster there may be no label `node`.
      - alert: NfsprepExportWaits
        expr: nfsprep_serve_export_serving == 0
        # Longer than a disk takes to be mounted at boot.
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.path }} on {{ or $labels.node $labels.instance }} is not served, and its clients hang. `nfsprep exports` there says why."
      - alert: NfsprepExportNearlyFull
        # As doctor's `disk-space`: under 5% is free, and under 20 GiB.
        expr: >-
          nfsprep_serve_export_available_bytes / nfsprep_serve_export_size_bytes < 0.05
          and nfsprep_serve_export_available_bytes < 20 * 1024 * 1024 * 1024
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.path }} on {{ or $labels.node $labels.instance }} has {{ $value | humanizePercentage }} of its space left."
      # These read the metrics of `provision --listen`.
      - alert: NfsprepClaimNearlyFull
        expr: nfsprep_claim_used_bytes / nfsprep_claim_size_bytes > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.claim_namespace }}/{{ $labels.claim }} has used {{ $value | humanizePercentage }} of its size. Raise it, or remove files."
      - alert: NfsprepClaimNearlyOutOfFiles
        expr: nfsprep_claim_files / nfsprep_claim_max_files > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.claim_namespace }}/{{ $labels.claim }} has {{ $value | humanizePercentage }} of the files that it may have. Raise its size, or remove files."
      - alert: NfsprepNoRoomForClaims
        expr: nfsprep_provision_disk_unpromised_bytes / nfsprep_provision_disk_size_bytes < 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The claims' disk on {{ or $labels.node $labels.instance }} has {{ $value | humanizePercentage }} left to promise. Enlarge it, or empty the trash."
      - alert: NfsprepProvisionDown
        # A pod that does not start is no target, so no scrape of it fails.
        expr: >-
          nfsprep_provision_ready == 0
          or (count by (job) (max_over_time(nfsprep_provision_ready[6h])) unless count by (job) (nfsprep_provision_ready))
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "No claim is made, grown or deleted. The log of `nfsprep provision` says why."
