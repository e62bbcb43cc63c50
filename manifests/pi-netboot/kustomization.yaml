apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# The namespace and the claims are in ../pi-netboot-storage, so that deleting this never deletes data.
resources:
  - ../client
  - ../server
patches:
  - target: {kind: DaemonSet, name: nfs}
    path: server.yaml
