{{- if .Values.client.enabled }}
{{- $role := list . "client" }}
{{- $name := ternary "longhorn" "client" .Values.client.longhorn }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: node-nfs-client
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "nfsprep.labels" "client" | nindent 4 }}
spec:
  selector:
    matchLabels:
      app: node-nfs-client
  updateStrategy:
    {{- include "nfsprep.updateStrategy" .Values.client.updateStrategy | nindent 4 }}
  template:
    metadata:
      labels:
        app: node-nfs-client
        {{- include "nfsprep.labels" "client" | nindent 8 }}
    spec:
      {{- include "nfsprep.pod" $role | nindent 6 }}
      automountServiceAccountToken: {{ .Values.gate.enabled }}
      containers:
        - name: ensure-nfs
          {{- include "nfsprep.container" (list . "ensure-nfs" "client") | nindent 10 }}
          args: [watch, {{ $name }}, unmount-at-shutdown]
          {{- with print (include "nfsprep.agentEnv" $role) (include "nfsprep.extraEnv" $role) }}
          env: {{- trim . | nindent 12 }}
          {{- end }}
          {{- include "nfsprep.metricsPort" $role | nindent 10 }}
          readinessProbe:
            exec:
              command: [/nfsprep, check, {{ $name }}]
            periodSeconds: 30
            timeoutSeconds: 30
            failureThreshold: 1
{{- end }}
