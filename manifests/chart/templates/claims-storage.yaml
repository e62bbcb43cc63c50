{{- /* What outlives the release: the disk that has every volume, and the address that each of them holds for good. */}}
{{- if .Values.claims.enabled }}
{{- $claims := .Values.claims }}
{{- $disk := $claims.disk }}
{{- if not $disk.existingClaim }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "nfsprep.keptMetadata" . | nindent 2 }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with $disk.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ $disk.size | quote }}}
---
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- include "nfsprep.keptMetadata" . | nindent 2 }}
spec:
  {{- with $claims.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector:
    app: nfsprep-claims
  publishNotReadyAddresses: true
  ports:
    - {name: nfs, port: 2049}
{{- end }}
