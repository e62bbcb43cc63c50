{{- /* ../../share has the reasons for what is set here. */}}
{{- if .Values.share.enabled }}
{{- $share := .Values.share }}
{{- $service := $share.service }}
apiVersion: v1
kind: Service
metadata:
  name: nfsprep-share
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "nfsprep.labels" "share" | nindent 4 }}
  {{- with $service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ $service.type }}
  externalTrafficPolicy: Local
  selector:
    app: nfsprep-share
  publishNotReadyAddresses: true
  ports:
    - {name: nfs, port: 2049}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: nfsprep-share
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "nfsprep.labels" "share" | nindent 4 }}
spec:
  replicas: 1
  serviceName: nfsprep-share
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app: nfsprep-share
  template:
    metadata:
      labels:
        app: nfsprep-share
        {{- include "nfsprep.labels" "share" | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: nfs
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      nodeSelector: {{ $share.nodeSelector | toJson }}
      {{- with $share.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      containers:
        - name: nfs
          {{- include "nfsprep.serverContainer" (list . $share.image) | nindent 10 }}
          args: [serve, /, --export-root=/share, --nfs-versions=4]
          env:
            - {name: NFSPREP_ALLOW, value: {{ $share.allow | join "," | quote }}}
            - {name: NFSPREP_OPTIONS, value: {{ $share.options | quote }}}
            - {name: NFSPREP_LEASE, value: 10s}
            - {name: NFSPREP_GRACE, value: 45s}
            {{- if .Values.metrics.enabled }}
            - {name: NFSPREP_LISTEN, value: ":12051"}
            {{- end }}
            {{- range $share.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: nfs, containerPort: 2049}
            {{- if .Values.metrics.enabled }}
            - {name: serve-metrics, containerPort: 12051}
            {{- end }}
          volumeMounts:
            - {name: share, mountPath: /share}
            - {name: state, mountPath: /var/lib/nfs}
          securityContext:
            {{- include "nfsprep.serverPrivileges" (list . "nfs") | nindent 12 }}
          resources: {{ $share.resources | toJson }}
          {{- include "nfsprep.serveProbes" . | nindent 10 }}
        - name: hold
          {{- include "nfsprep.serverContainer" (list . $share.image) | nindent 10 }}
          args: [hold]
          securityContext:
            {{- include "nfsprep.serverPrivileges" (list . "hold") | nindent 12 }}
          resources:
            requests: {cpu: 10m, memory: 16Mi}
      volumes:
        - name: share
          persistentVolumeClaim: {claimName: {{ quote $share.claim }}}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $share.stateStorageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: 1Gi}
{{- end }}
