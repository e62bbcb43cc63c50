{{- /* ../../claims has the reasons for what is set here. */}}
{{- if .Values.claims.enabled }}
{{- $claims := .Values.claims }}
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: nfsprep
provisioner: nfsprep/claims
allowVolumeExpansion: true
reclaimPolicy: {{ $claims.reclaimPolicy }}
volumeBindingMode: {{ $claims.volumeBindingMode }}
mountOptions: {{ $claims.mountOptions | toJson }}
{{- with $claims.parameters }}
parameters:
  {{- include "nfsprep.classParameters" . | indent 2 }}
{{- end }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: nfsprep-claims
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "nfsprep.labels" "claims" | nindent 4 }}
spec:
  replicas: 1
  serviceName: nfsprep-claims
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app: nfsprep-claims
  template:
    metadata:
      labels:
        app: nfsprep-claims
        {{- include "nfsprep.labels" "claims" | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: nfs
    spec:
      serviceAccountName: nfsprep-claims
      automountServiceAccountToken: false
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- with $claims.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{ $claims.nodeSelector | toJson }}
      {{- with $claims.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      {{- if $claims.convert }}
      initContainers:
        - name: convert
          {{- include "nfsprep.serverContainer" (list . $claims.image) | nindent 10 }}
          args: [volumes, /volumes, --convert]
          volumeMounts:
            - {name: disk, mountPath: /volumes, subPath: volumes}
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          resources:
            requests: {cpu: 50m, memory: 64Mi}
      {{- end }}
      containers:
        - name: nfs
          {{- include "nfsprep.serverContainer" (list . $claims.image) | nindent 10 }}
          args: [serve, --volumes=/volumes]
          env:
            - {name: NFSPREP_ALLOW, value: {{ $claims.allow | default (list "*") | join "," | quote }}}
            - {name: NFSPREP_OPTIONS, value: {{ $claims.options | default "no_root_squash" | quote }}}
            - {name: NFSPREP_LEASE, value: {{ $claims.lease | quote }}}
            - {name: NFSPREP_GRACE, value: {{ $claims.grace | quote }}}
            {{- if .Values.metrics.enabled }}
            - {name: NFSPREP_LISTEN, value: ":12051"}
            {{- end }}
            {{- range $claims.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: nfs, containerPort: 2049}
            {{- if .Values.metrics.enabled }}
            - {name: serve-metrics, containerPort: 12051}
            {{- end }}
          volumeMounts:
            - {name: disk, mountPath: /volumes, subPath: volumes}
            - {name: disk, mountPath: /var/lib/nfs, subPath: state}
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          resources: {{ $claims.resources | toJson }}
          {{- include "nfsprep.serveProbes" . | nindent 10 }}
        - name: hold
          {{- include "nfsprep.serverContainer" (list . $claims.image) | nindent 10 }}
          args: [hold]
          securityContext:
            {{- include "nfsprep.serverPrivileges" (list . "hold") | nindent 12 }}
          resources:
            requests: {cpu: 10m, memory: 16Mi}
        - name: provision
          {{- include "nfsprep.serverContainer" (list . $claims.image) | nindent 10 }}
          args: [provision, /volumes, --private, --server=$(NFSPREP_CLAIMS_SERVICE_HOST), "--listen=:12052"]
          env:
            - {name: NFSPREP_NO_CLAIM_METRICS, value: {{ not .Values.metrics.enabled | quote }}}
          ports:
            - {name: metrics, containerPort: 12052}
          volumeMounts:
            - {name: disk, mountPath: /volumes, subPath: volumes}
            - {name: api-access, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
          securityContext:
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 30
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 30
      volumes:
        - name: disk
          persistentVolumeClaim: {claimName: {{ $claims.disk.existingClaim | default "nfsprep-claims" | quote }}}
        {{- include "nfsprep.apiAccess" . | nindent 8 }}
{{- end }}
