apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# An account that may report on its own node. The folders beside this one name it, and say what it may change.
resources:
  - rbac.yaml
  - policy.yaml
