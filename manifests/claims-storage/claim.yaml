# In the cluster's default class. Patch storageClassName to choose another.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: nfsprep-claims
  labels:
    app.kubernetes.io/name: nfsprep
    app.kubernetes.io/component: claims
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
