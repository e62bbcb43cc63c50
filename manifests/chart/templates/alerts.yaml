{{- if .Values.metrics.alerts.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: nfsprep
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson .Values.metrics.alerts.labels }}
spec:
  {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
