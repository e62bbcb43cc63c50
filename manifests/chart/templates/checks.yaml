{{- /* Refuses values that are each valid, and wrong together. */}}
{{- $metrics := .Values.metrics }}
{{- if not (or .Values.client.enabled .Values.server.enabled .Values.claims.enabled .Values.share.enabled) }}
{{- fail "there is nothing to install: set client.enabled, claims.enabled, share.enabled or server.enabled" }}
{{- end }}
{{- if and (or $metrics.podMonitor.enabled $metrics.alerts.enabled) (not $metrics.enabled) }}
{{- fail "metrics.podMonitor and metrics.alerts have nothing to read: set metrics.enabled" }}
{{- end }}
{{- if and $metrics.enabled (eq (int $metrics.clientPort) (int $metrics.serverPort)) }}
{{- fail "metrics.clientPort and metrics.serverPort must differ: both pods use the node's network" }}
{{- end }}
{{- if and .Values.gate.enabled .Values.gate.admissionPolicy (semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- fail "the admission policy needs Kubernetes 1.30: upgrade, or set gate.admissionPolicy=false and let each pod patch any node" }}
{{- end }}
{{- if and .Values.leastPrivilege .Values.server.enabled (not .Values.server.serve.enabled) }}
{{- fail "the third-party image needs privileged: set server.serve.enabled, or leave leastPrivilege off" }}
{{- end }}
{{- $others := list (toString .Values.metrics.clientPort) (toString .Values.metrics.serverPort) }}
{{- if and .Values.metrics.enabled .Values.server.serve.enabled (has (toString .Values.metrics.servePort) $others) }}
{{- fail "metrics.servePort must differ from the other two: all use the node's network" }}
{{- end }}
{{- if eq .Values.claims.disk.storageClassName "nfsprep" }}
{{- fail "claims.disk.storageClassName is the class of the disk that has the volumes, so it cannot be nfsprep" }}
{{- end }}
{{- if and .Values.share.enabled (not .Values.share.claim) }}
{{- fail "there is no volume to share: set share.claim to a PersistentVolumeClaim in the release's namespace" }}
{{- end }}
{{- if and .Values.share.enabled (not .Values.share.allow) }}
{{- fail "nobody is allowed to mount the share: set share.allow, as in --set 'share.allow={192.168.1.0/24}'" }}
{{- end }}
{{- if and .Values.server.enabled (not .Values.server.export) }}
{{- fail "nobody is allowed to mount the server: name its network, as in --set-literal 'server.export=/mnt/nfsshare 192.168.1.0/24(rw,fsid=0,sync,no_subtree_check,no_auth_nlm,insecure,no_root_squash)'" }}
{{- end }}
