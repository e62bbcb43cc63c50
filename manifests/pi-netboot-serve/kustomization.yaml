apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# ../pi-netboot, with nfsprep as the server.
resources:
  - ../pi-netboot
components:
  - ../serve
