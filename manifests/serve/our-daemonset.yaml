# For the DaemonSet of ../server: the containers around `serve` leave the versions to it.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nfs
spec:
  template:
    spec:
      # Those with only a name keep their place in the order.
      initContainers:
        - name: tune-inotify
        - name: disable-host-rpcbind
        - name: load-nfsd
          env:
            - {name: NFSPREP_NFS_VERSIONS, value: keep}
      containers:
        - name: nfs
        - name: nfsprep
          env:
            - {name: NFSPREP_NFS_VERSIONS, value: keep}
