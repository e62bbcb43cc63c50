{{- /* `helm uninstall` renders nothing, so only a hook can refuse it while pods use claims. Its account exists only meanwhile. */}}
{{- define "nfsprep.hookMetadata" -}}
name: nfsprep-claims-in-use
annotations:
  helm.sh/hook: pre-delete
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
  helm.sh/hook-output-log-policy: hook-failed
{{- end }}
{{- if .Values.claims.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ quote .Release.Namespace }}
  {{- include "nfsprep.hookMetadata" 0 | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "nfsprep.hookMetadata" 0 | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [persistentvolumes, pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "nfsprep.hookMetadata" 0 | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nfsprep-claims-in-use}
subjects:
  - {kind: ServiceAccount, name: nfsprep-claims-in-use, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: {{ quote .Release.Namespace }}
  {{- include "nfsprep.hookMetadata" 1 | nindent 2 }}
spec:
  restartPolicy: Never
  serviceAccountName: nfsprep-claims-in-use
  {{- with .Values.imagePullSecrets }}
  imagePullSecrets: {{ toJson . }}
  {{- end }}
  nodeSelector: {{ .Values.claims.nodeSelector | toJson }}
  tolerations: {{ .Values.claims.tolerations | toJson }}
  containers:
    - name: check
      {{- include "nfsprep.serverContainer" (list . .Values.claims.image) | nindent 6 }}
      args: [ensure-unused, $(NFSPREP_CLAIMS_SERVICE_HOST)]
      securityContext:
        runAsUser: 65534
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
{{- end }}
