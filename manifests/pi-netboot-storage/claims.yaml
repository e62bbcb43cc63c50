# Boot files for TFTP and HTTP.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: pi-netboot-boot
  labels:
    ainur.kidd.network/workload: pi-netboot
    ainur.kidd.network/volume: boot
spec:
  accessModes: [ReadWriteMany]
  storageClassName: longhorn-replicated-ext4-immediate
  resources:
    requests: {storage: 128Mi}
---
# The root file system that NFS exports.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: pi-netboot-os
  labels:
    ainur.kidd.network/workload: pi-netboot
    ainur.kidd.network/volume: os
spec:
  accessModes: [ReadWriteMany]
  storageClassName: longhorn-replicated-ext4-immediate
  resources:
    requests: {storage: 5Gi}
---
# RPC state, in a folder per node.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: pi-netboot-nfs-state
  labels:
    ainur.kidd.network/workload: pi-netboot
    ainur.kidd.network/volume: nfs-state
spec:
  accessModes: [ReadWriteMany]
  storageClassName: longhorn-replicated-ext4-immediate
  resources:
    requests: {storage: 1Gi}
---
# The image builder's downloads.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: pi-netboot-download
  labels:
    ainur.kidd.network/workload: pi-netboot
    ainur.kidd.network/volume: download
spec:
  accessModes: [ReadWriteMany]
  storageClassName: longhorn-replicated-ext4-immediate
  resources:
    requests: {storage: 2Gi}
---
# What the image builder has unpacked.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: pi-netboot-extracted
  labels:
    ainur.kidd.network/workload: pi-netboot
    ainur.kidd.network/volume: extracted
spec:
  accessModes: [ReadWriteMany]
  storageClassName: longhorn-replicated-ext4-immediate
  resources:
    requests: {storage: 5Gi}
---
# What the image builder has made.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: pi-netboot-output
  labels:
    ainur.kidd.network/workload: pi-netboot
    ainur.kidd.network/volume: output
spec:
  accessModes: [ReadWriteMany]
  storageClassName: longhorn-replicated-ext4-immediate
  resources:
    requests: {storage: 2Gi}
