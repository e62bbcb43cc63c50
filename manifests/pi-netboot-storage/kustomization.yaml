apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ainur-netboot
resources:
  - namespace.yaml
  - claims.yaml
# Argo CD and Flux keep these objects when they leave the source. `kubectl delete` does not.
commonAnnotations:
  argocd.argoproj.io/sync-options: Prune=false,Delete=false
  kustomize.toolkit.fluxcd.io/prune: disabled
