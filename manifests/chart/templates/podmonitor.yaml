{{- if .Values.metrics.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: nfsprep
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson .Values.metrics.podMonitor.labels }}
spec:
  # Makes the `job` label "nfsprep", which the alert rules select.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: nfsprep
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.metrics.podMonitor.interval }}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
    {{- if and .Values.server.enabled .Values.server.serve.enabled }}
    # That pod declares no port, so its two containers are found by name.
    {{- range $container, $port := dict "nfsprep" .Values.metrics.serverPort "nfs" .Values.metrics.servePort }}
    - interval: {{ $.Values.metrics.podMonitor.interval }}
      relabelings:
        - action: keep
          sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component, __meta_kubernetes_pod_container_name]
          regex: server;{{ $container }}
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_ip]
          targetLabel: __address__
          replacement: "${1}:{{ $port }}"
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
    {{- end }}
    {{- end }}
    {{- if or .Values.claims.enabled .Values.share.enabled }}
    - port: serve-metrics
      interval: {{ .Values.metrics.podMonitor.interval }}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
    {{- end }}
{{- end }}
