{{- /* What outlives the release: the disk that has every volume, and the address that each of them holds for good. */}}
{{- if .Values.claims.enabled }}
{{- $claims := .Values.claims }}
{{- $disk := $claims.disk }}
{{- /* Kubernetes lets neither a disk shrink, nor its class or the address change. So what is there counts. */}}
{{- $present := dig "spec" dict (lookup "v1" "PersistentVolumeClaim" .Release.Namespace "nfsprep-claims") }}
{{- $size := dig "resources" "requests" "storage" $disk.size $present }}
{{- if gt (include "nfsprep.bytes" $disk.size | int64) (include "nfsprep.bytes" $size | int64) }}
{{- $size = $disk.size }}
{{- end }}
{{- $address := dig "spec" "clusterIP" "" (lookup "v1" "Service" .Release.Namespace "nfsprep-claims") }}
{{- if not $disk.existingClaim }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "nfsprep.keptMetadata" . | nindent 2 }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with $disk.storageClassName | default $present.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ $size | quote }}}
---
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- include "nfsprep.keptMetadata" . | nindent 2 }}
spec:
  {{- with $claims.clusterIP | default $address }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector:
    app: nfsprep-claims
  publishNotReadyAddresses: true
  ports:
    - {name: nfs, port: 2049}
{{- end }}
