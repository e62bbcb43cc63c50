apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# An overlay to copy: your own images, a narrower export, the server on labelled nodes only, and the gate.
resources:
  - ../../pi-netboot-serve
components:
  - ../../gate/client
  - ../../gate/server
images:
  - name: nfsprep
    newName: registry.example.com/nfsprep
  - name: nfsprep-server
    newName: registry.example.com/nfsprep-server
patches:
  - patch: |
      apiVersion: apps/v1
      kind: DaemonSet
      metadata:
        name: nfs
        namespace: ainur-netboot
      spec:
        template:
          spec:
            nodeSelector:
              example.com/netboot-server: "true"
            containers:
              - name: nfs
                env:
                  - name: NFS_EXPORT_0
                    value: /mnt/nfsshare 192.0.2.0/24(ro,fsid=0,no_subtree_check,insecure,no_root_squash)
