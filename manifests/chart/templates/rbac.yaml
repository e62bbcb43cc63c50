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
