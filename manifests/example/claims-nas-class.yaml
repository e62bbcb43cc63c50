# ../claims/class.yaml, for the server of claims-compose.yaml.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: nfsprep
provisioner: nfsprep/claims
allowVolumeExpansion: true
reclaimPolicy: Delete
volumeBindingMode: Immediate
mountOptions: [vers=4.2, hard, port=2050]
