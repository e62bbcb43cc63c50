apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# An overlay to copy: the claims, in another storage class. It must offer ReadWriteMany.
resources:
  - ../../pi-netboot-storage
patches:
  - target: {kind: PersistentVolumeClaim}
    patch: |
      - {op: replace, path: /spec/storageClassName, value: shared}
