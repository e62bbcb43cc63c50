{{- range $role := list "client" "server" }}
{{- if and $.Values.gate.enabled (get $.Values $role).enabled }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nfsprep-{{ $role }}
  namespace: {{ quote $.Release.Namespace }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nfsprep-{{ $role }}
rules:
  - {apiGroups: [""], resources: [nodes/status], verbs: [get, patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- if and (eq $role "client") $.Values.gate.startupTaint }}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nfsprep-{{ $role }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nfsprep-{{ $role }}}
subjects:
  - {kind: ServiceAccount, name: nfsprep-{{ $role }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
{{- if .Values.claims.enabled }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nfsprep-claims
  namespace: {{ quote .Release.Namespace }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nfsprep-claims
rules:
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nfsprep-claims
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nfsprep-claims}
subjects:
  - {kind: ServiceAccount, name: nfsprep-claims, namespace: {{ quote .Release.Namespace }}}
{{- end }}
