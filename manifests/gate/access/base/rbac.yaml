apiVersion: v1
kind: ServiceAccount
metadata:
  name: nfsprep
  namespace: kube-system
automountServiceAccountToken: false
---
# RBAC cannot say "its own node". The admission policy does.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nfsprep
rules:
  - {apiGroups: [""], resources: [nodes/status], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nfsprep
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nfsprep}
subjects:
  - {kind: ServiceAccount, name: nfsprep, namespace: kube-system}
